# `rechain agent` for iptables and ip6tables, legacy or nft.
api: https://controller.example:8080
ca: ca.pem                   # what signed the daemon's certificate
instance: fw1
token_file: token            # a copy of agents/fw1 from the daemon's state_dir
ports: [outside, inside]

iptables: true
