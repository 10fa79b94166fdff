# Three floods that fill a 10 Gbit/s link, against members that each keep up with a part of it.
#   rechain plan configs/mixes/10g.yaml
frame_bytes: 128                 # turns Gbit/s into packets a second

functions:
  ddos: {capacity: 10 Gbit/s}
  firewall: {capacity: 3 Mpps}
  ids: {capacity: 800 kpps, drop_capacity: 1.6 Mpps}

users: 200 kpps

floods:
  - {rate: 5 Gbit/s, dropped_by: ddos}
  - {rate: 3 Gbit/s, dropped_by: firewall}
  - {rate: 1.5 Gbit/s, dropped_by: ids}
