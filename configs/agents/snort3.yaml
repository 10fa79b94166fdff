# `rechain agent` for Snort 3.
api: https://controller.example:8080
ca: ca.pem                   # what signed the daemon's certificate
instance: ids1
token_file: token            # a copy of agents/ids1 from the daemon's state_dir
ports: [outside, inside]

# Each packet thread writes its own files.
alert_fast: /var/log/snort/*alert_fast.txt   # or alert_json: /var/log/snort/*alert_json.txt
perf_monitor: /var/log/snort/*perf_monitor_base.csv
