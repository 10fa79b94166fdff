-- Snort 3, inline between ports named `outside` and `inside`. Flow and stream tracking are stock.
--   ports.sh outside inside
--   snort -Q -c snort.lua -R ids.rules -i outside:inside -l /var/log/snort

stream = {}
stream_ip = {}
stream_icmp = {}
stream_tcp = {}
stream_udp = {}

ips = { mode = 'inline' }

-- By default a packet with a bad checksum is forwarded without being inspected.
network = { checksum_drop = 'all' }

daq = {
    modules = { { name = 'afpacket', mode = 'inline', variables = { 'buffer_size_mb=8' } } },
    -- A full frame and its tag.
    snaplen = 1522,
}

alert_fast = { file = true }
-- For `rechain agent`.
perf_monitor = { seconds = 1, packets = 0, modules = { { name = 'daq' } } }
