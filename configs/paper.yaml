# Four switches, as in the testbed of the chain-ordering paper, whose HPE 5130s have four 10 GbE ports each (25 to 28).
# The paper's text does not give the cabling. Here two ports of each switch close a ring, so any one link may fail.
#
#   client, server   s1 --- s2   ddos
#                    |       |
#              ids   s4 --- s3   firewall
#
# The lab builds it: rechain lab up --testbed configs/testbeds/paper.yaml
openflow: {listen: "127.0.0.1:6653"}
sflow: {listen: "127.0.0.1:6343"}
api: {listen: "127.0.0.1:8080"}
state_dir: /var/lib/rechain

switches:
  s1: {dpid: 1}
  s2: {dpid: 2}
  s3: {dpid: 3}
  s4: {dpid: 4}
links:
  - {ends: ["s1:28", "s2:27"]}
  - {ends: ["s2:28", "s3:27"]}
  - {ends: ["s3:28", "s4:27"]}
  - {ends: ["s4:28", "s1:27"]}

functions:
  ddos:
    kind: nftables
    must_drop: {protocol: udp, src_port: 1900}
    instances:
      ddos1: {outside: "s2:25", inside: "s2:26"}
  firewall:
    kind: iptables
    must_drop: {protocol: tcp, dst_port: 23}
    instances:
      fw1: {outside: "s3:25", inside: "s3:26"}
  ids:
    kind: suricata
    must_drop: {protocol: udp, dst_port: 9, payload: "rechain-canary"}
    instances:
      ids1: {outside: "s4:25", inside: "s4:26"}

chains:
  web:
    outside: "s1:25"
    inside: "s1:26"
    functions: [ddos, firewall, ids]
