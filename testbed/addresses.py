"""The lab's addresses, all from the ranges set aside for benchmarks and documentation."""

from ipaddress import ip_network

CLIENT_MAC = "02:00:00:00:00:01"
SERVER_MAC = "02:00:00:00:00:02"

# By IP version. The client host also stands for the router that users and attackers are behind.
CLIENT = {4: "198.18.0.1", 6: "2001:db8::1"}
SERVER = {4: "198.18.0.2", 6: "2001:db8::2"}
LINK_PREFIX_LENGTH = {4: 24, 6: 64}
LAB = {4: ip_network("198.18.0.0/15"), 6: ip_network("2001:db8::/32")}

USERS = {
    4: [f"198.18.1.{number}" for number in range(1, 65)],
    6: [f"2001:db8:1::{number:x}" for number in range(1, 65)],
}
ATTACKERS = {4: ip_network("198.19.0.0/17"), 6: ip_network("2001:db8:bad::/112")}
