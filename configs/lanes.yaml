# New connections go to two IDS hosts and large ones to two others. Hosts that the load does not need are parked.
# Run all four on configs/members/*-pickup.*.
sflow: {listen: "127.0.0.1:6343"}

switches:
  s1: {dpid: 1}

functions:
  firewall:
    kind: iptables
    must_drop: {protocol: tcp, dst_port: 23}
    instances:
      fw1: {outside: "s1:3", inside: "s1:4"}
  ids:
    kind: suricata
    must_drop: {protocol: udp, dst_port: 9, payload: "rechain-canary"}
    parking: {delay_target_s: 0.005}
    instances:
      ids1: {outside: "s1:5", inside: "s1:6"}
      ids2: {outside: "s1:7", inside: "s1:8"}
      bulk1: {outside: "s1:9", inside: "s1:10", lane: bulk}
      bulk2: {outside: "s1:11", inside: "s1:12", lane: bulk}

chains:
  web:
    outside: "s1:1"
    inside: "s1:2"
    functions: [firewall, ids]
