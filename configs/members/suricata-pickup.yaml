%YAML 1.1
---
# Suricata in a pool, with `on_failure: bypass`, or in a chain of five or more functions. Use it as suricata.yaml is used.
# Connections survive moving onto it, and going round it for a while. The price: it no longer drops a TCP segment
# for fitting no connection that it knows. Its rules still see each such segment.
include: suricata.yaml

stream:
  midstream: true
  drop-invalid: no
vlan:
  use-for-tracking: false
