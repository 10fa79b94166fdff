# The lab builds all of it: four Open vSwitch bridges in a ring, with a member on each of three.
config: ../paper.yaml
