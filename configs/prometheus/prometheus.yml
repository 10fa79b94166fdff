# A whole Prometheus config. To add rechain to one that you have, copy the rule file's line and the job.
global:
  evaluation_interval: 5s

rule_files:
  - rechain.rules.yml

scrape_configs:
  - job_name: rechain
    # The daemon reacts in a fraction of a second, and an attack may be over in ten.
    scrape_interval: 2s
    # With api.tls, add: scheme: https, and tls_config: {ca_file: FILE}
    static_configs:
      - targets: ["127.0.0.1:8080"]
