# A 100 Gbit/s link, and two floods that no header tells from the users.
frame_bytes: 512

functions:
  ddos: {capacity: 100 Gbit/s}
  firewall: {capacity: 40 Gbit/s}
  ids: {capacity: 40 Gbit/s}

users: 5 Gbit/s

floods:
  - {rate: 50 Gbit/s, dropped_by: ddos}
  - {rate: 20 Gbit/s, dropped_by: firewall, signature: false}
  - {rate: 20 Gbit/s, dropped_by: ids, signature: false}
