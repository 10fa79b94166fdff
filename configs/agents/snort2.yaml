# `rechain agent` for Snort 2.9.
api: https://controller.example:8080
ca: ca.pem                   # what signed the daemon's certificate
instance: ids1
token_file: token            # a copy of agents/ids1 from the daemon's state_dir
ports: [outside, inside]

alert_fast: /var/log/snort/alert_fast.txt
perf_monitor: /var/log/snort/perfmonitor.csv   # Snort writes it to its working directory, so start it there
