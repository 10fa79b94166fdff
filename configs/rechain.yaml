# One switch, three functions and one chain. The lab runs this very file.
openflow: {listen: "127.0.0.1:6653"}
sflow: {listen: "127.0.0.1:6343"}      # optional: splitting needs it, and signatures and shedding need it or agents
api: {listen: "127.0.0.1:8080"}
state_dir: /var/lib/rechain            # created if missing; the admin token is written to `token` in it

switches:
  s1: {dpid: 1}

functions:
  ddos:
    kind: nftables
    must_drop: {protocol: udp, src_port: 1900}
    instances:
      ddos1: {outside: "s1:7", inside: "s1:8"}
  firewall:
    kind: iptables
    must_drop: {protocol: tcp, dst_port: 23}
    instances:
      fw1: {outside: "s1:3", inside: "s1:4"}
  ids:
    kind: suricata
    must_drop: {protocol: udp, dst_port: 9, payload: "rechain-canary"}
    instances:
      ids1: {outside: "s1:5", inside: "s1:6"}

chains:
  web:
    outside: "s1:1"
    inside: "s1:2"
    functions: [ddos, firewall, ids]   # the order to start from and to return to
