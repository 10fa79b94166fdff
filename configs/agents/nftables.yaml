# `rechain agent` for nftables.
api: https://controller.example:8080
ca: ca.pem                   # what signed the daemon's certificate
instance: ddos1
token_file: token            # a copy of agents/ddos1 from the daemon's state_dir
ports: [outside, inside]

nftables: true
