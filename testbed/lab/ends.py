"""The two ends of the chain: the host that users and attackers come from, and the web server."""

from testbed.addresses import CLIENT, CLIENT_MAC, LAB, LINK_PREFIX_LENGTH, SERVER, SERVER_MAC, USERS
from testbed.lab.host import Host
from testbed.waiting import wait_for

INTERFACE = "eth0"

_BULK_BYTES = 1 << 30
_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
worker_rlimit_nofile 16384;
events { worker_connections 8192; }
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    log_format ports $remote_port;
    client_max_body_size 0; lingering_time 300s; lingering_timeout 60s;
    keepalive_requests 1000000;
    server {
        listen 80 backlog=4096;
        listen [::]:80 backlog=4096;
        root .;
        location = /bulk { sendfile on; }
        location = /last { access_log last.log ports; return 204; }
        location / { return 200 "served through the chain\\n"; }
    }
}
"""


def start_client(host: Host) -> None:
    _bring_up(host, CLIENT_MAC, CLIENT)
    host.ip(*(f"address add {address} dev lo" for addresses in USERS.values() for address in addresses))


def start_server(host: Host) -> None:
    _bring_up(host, SERVER_MAC, SERVER)
    host.ip(*(f"route add {LAB[version]} via {CLIENT[version]}" for version in LAB))
    (host.directory / "nginx.conf").write_text(_NGINX)
    with (host.directory / "bulk").open("wb") as sparse:
        sparse.truncate(_BULK_BYTES)
    process = host.start("nginx", "nginx", "-e", "stderr", "-p", host.directory, "-c", "nginx.conf")

    def listening() -> bool:
        host.check_running("nginx", process)
        return (host.directory / "nginx.pid").exists()

    wait_for(listening, "nginx to start")


def control_congestion(server: Host, algorithm: str) -> None:
    """For its downloads, whatever this machine's default is."""
    server.ip(*(f"route replace {LAB[version]} via {CLIENT[version]} congctl {algorithm}" for version in LAB))


def last_requests(server: Host) -> set[int]:
    """The ports of the clients whose request for /last has arrived."""
    return set(map(int, (server.directory / "last.log").read_text().split()))


def _bring_up(host: Host, mac: str, addresses: dict[int, str]) -> None:
    # A userspace switch forwards frames as they are, so checksums must be finished and segments cut.
    host.run("ethtool", "-K", INTERFACE, "tx", "off", "tso", "off", "gso", "off", "gro", "off")
    host.run("sysctl", f"net.ipv6.conf.{INTERFACE}.accept_dad=0", f"net.ipv6.conf.{INTERFACE}.disable_ipv6=0")
    host.ip(
        f"link set {INTERFACE} address {mac} up",
        *(
            f"address add {address}/{LINK_PREFIX_LENGTH[version]} dev {INTERFACE}"
            for version, address in addresses.items()
        ),
    )
