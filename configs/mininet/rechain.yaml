# For the network that network.py builds.
openflow: {listen: "127.0.0.1:6653"}
state_dir: /tmp/rechain-mininet

switches:
  s1: {dpid: 1}
  s2: {dpid: 2}
links:
  - {ends: ["s1:s1-eth4", "s2:s2-eth4"]}

functions:
  ddos:
    kind: nftables
    must_drop: {protocol: udp, src_port: 1900}
    instances:
      ddos1: {outside: "s1:s1-eth2", inside: "s1:s1-eth3"}
  firewall:
    kind: iptables
    must_drop: {protocol: tcp, dst_port: 23}
    instances:
      fw1: {outside: "s2:s2-eth2", inside: "s2:s2-eth3"}

chains:
  web:
    outside: "s1:s1-eth1"
    inside: "s2:s2-eth1"
    functions: [ddos, firewall]
