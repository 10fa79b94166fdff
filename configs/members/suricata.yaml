%YAML 1.1
---
# Suricata 7 or later, inline between ports named `outside` and `inside`. Flow and stream tracking are stock.
#   ports.sh outside inside
#   suricata -c suricata.yaml -S ids.rules --af-packet

vars:
  address-groups:
    HOME_NET: any
    EXTERNAL_NET: any
    # The names that public rule sets use.
    HTTP_SERVERS: $HOME_NET
    SMTP_SERVERS: $HOME_NET
    SQL_SERVERS: $HOME_NET
    DNS_SERVERS: $HOME_NET
    TELNET_SERVERS: $HOME_NET
    DC_SERVERS: $HOME_NET
    AIM_SERVERS: $EXTERNAL_NET
  port-groups:
    HTTP_PORTS: "80"
    FILE_DATA_PORTS: "[80,110,143]"
    SHELLCODE_PORTS: "!80"
    FTP_PORTS: "21"
    SSH_PORTS: "22"
    ORACLE_PORTS: "1521"
    SIP_PORTS: "[5060,5061]"

runmode: workers
# A full frame and its tag, with room to spare. The default is worked out from the MTU without the tag.
default-packet-size: 1522

af-packet:
  - {interface: outside, copy-iface: inside, copy-mode: ips, cluster-id: 98}
  - {interface: inside, copy-iface: outside, copy-mode: ips, cluster-id: 97}
  - interface: default
    cluster-type: cluster_flow
    # Raise to the number of cores that the host can spare.
    threads: 1
    # The kernel would reassemble fragments and send on one frame too large for the link.
    defrag: no
    use-mmap: yes
    # Version 3 holds packets back until a block fills.
    tpacket-v3: no
    ring-size: 2048

# The two ports carry the two directions of the same flows.
livedev:
  use-for-tracking: false

outputs:
  - fast:
      enabled: yes
      filename: fast.log

# For `rechain agent`.
stats:
  enabled: yes
  interval: 1
unix-command:
  enabled: auto
  filename: /run/suricata-command.socket

logging:
  outputs:
    - console:
        enabled: yes
