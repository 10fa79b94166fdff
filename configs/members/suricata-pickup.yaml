%YAML 1.1
---
# Suricata in a pool, with `on_failure: bypass`, or in a chain of five or more functions. Use it as suricata.yaml is used.
# Connections survive moving onto it, and going round it for a while. The price: it no longer drops a TCP segment
# for fitting no connection that it knows, nor a connection for a protocol that it cannot parse. Its rules still see both.
include: suricata.yaml

stream:
  midstream: true
  drop-invalid: no
# A connection that is picked up in the middle of a message makes no sense to the parser.
app-layer:
  error-policy: ignore
vlan:
  use-for-tracking: false
