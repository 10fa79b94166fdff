-- Snort 3, inline between ports named `outside` and `inside`. Flow and stream tracking are stock.
--   ports.sh outside inside
--   snort -Q -c snort.lua -R ids.rules -i outside:inside -l /var/log/snort

stream = {}
stream_ip = {}
stream_icmp = {}
stream_tcp = {}
stream_udp = {}

-- The names that public rule sets use.
local nets = { HOME_NET = 'any', EXTERNAL_NET = 'any' }
for name in ('HTTP SMTP SQL DNS TELNET SSH FTP SIP AIM'):gmatch('%S+') do nets[name .. '_SERVERS'] = 'any' end
local ports = {
    HTTP_PORTS = '80', FILE_DATA_PORTS = '80 110 143', MAIL_PORTS = '110 143', FTP_PORTS = '21', SSH_PORTS = '22',
    ORACLE_PORTS = '1521', SIP_PORTS = '5060 5061',
}

ips = { mode = 'inline', variables = { nets = nets, ports = ports } }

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
