# Your own switches and members. The lab adds only its client and its web server, each behind a spare interface of this
# machine, and runs the daemon here. Copy the config, and set its dpids, ports and openflow section.
config: ../paper.yaml
external: true
hosts:
  client: enp1s0f0       # cabled to the chain's outside edge
  server: enp1s0f1       # cabled to its inside edge
