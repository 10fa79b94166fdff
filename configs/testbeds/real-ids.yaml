# The lab's own switch, with a real IDS host cabled to two spare interfaces of this machine.
config: ../rechain.yaml
ports:
  "s1:5": enp1s0f0
  "s1:6": enp1s0f1
