-- Snort 3 in a pool, with `on_failure: bypass`, or in a chain of five or more functions. Use it as snort.lua is used.
-- Snort picks connections up mid-stream as it is. This only keeps the VLAN id out of its flow key.
include 'snort.lua'

packets = { vlan_agnostic = true }
