# `rechain agent` for Suricata.
api: https://controller.example:8080
ca: ca.pem                   # what signed the daemon's certificate
instance: ids1
token_file: token            # a copy of agents/ids1 from the daemon's state_dir
ports: [outside, inside]

alert_fast: /var/log/suricata/fast.log       # or eve: /var/log/suricata/eve.json
suricata_socket: /run/suricata-command.socket
