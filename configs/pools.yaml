# Two firewalls, two IDS hosts of unequal strength and a standby. Run the IDS hosts on configs/members/*-pickup.*.
sflow: {listen: "127.0.0.1:6343"}

switches:
  s1: {dpid: 1}

functions:
  firewall:
    kind: iptables
    must_drop: {protocol: tcp, dst_port: 23}
    instances:
      fw1: {outside: "s1:3", inside: "s1:4"}
      fw2: {outside: "s1:7", inside: "s1:8"}
  ids:
    kind: suricata
    must_drop: {protocol: udp, dst_port: 9, payload: "rechain-canary"}
    on_failure: bypass                 # only if all three fail
    respond: {rules: [9000005]}        # needs the agents
    instances:
      ids1: {outside: "s1:5", inside: "s1:6"}
      ids2: {outside: "s1:9", inside: "s1:10", weight: 3}
      spare: {outside: "s1:11", inside: "s1:12", standby: true}

chains:
  web:
    outside: "s1:1"
    inside: "s1:2"
    functions: [firewall, ids]
