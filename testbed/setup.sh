#!/bin/sh
# Install the programs that the lab needs, on Debian or Ubuntu. The lab starts its own copies, so the packages' services
# are neither started nor left enabled. Services that were installed before are left as they are.
set -eu
PATH="$PATH:/usr/sbin:/sbin"

wanted=""
for pair in ip:iproute2 ethtool:ethtool sysctl:procps modprobe:kmod curl:curl nft:nftables iptables-restore:iptables \
    nginx:nginx-light openssl:openssl ovs-vswitchd:openvswitch-switch suricata:suricata; do
    command -v "${pair%%:*}" >/dev/null || wanted="$wanted ${pair#*:}"
done
# With --all: also Prometheus, OpenVPN, etcd, faketime, and what the tests need to run Mininet and to boot a real systemd.
if [ "${1:-}" = --all ]; then
    for pair in prometheus:prometheus systemd-nspawn:systemd-container nsenter:util-linux openvpn:openvpn \
        mn:mininet ping:iputils-ping etcd:etcd-server faketime:faketime; do
        command -v "${pair%%:*}" >/dev/null || wanted="$wanted ${pair#*:}"
    done
fi
python3 -c 'import ensurepip' 2>/dev/null || wanted="$wanted python3-venv"
[ -n "$wanted" ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "installing$wanted needs root; run the same command with sudo" >&2
    exit 1
fi
if ! command -v apt-get >/dev/null; then
    echo "this is not Debian or Ubuntu; install your system's packages for:$wanted" >&2
    exit 1
fi

scratch=$(mktemp -d)
policy=/usr/sbin/policy-rc.d
[ ! -e $policy ] || cp -a $policy "$scratch/policy"
restore() {
    rm -f $policy
    [ ! -e "$scratch/policy" ] || cp -a "$scratch/policy" $policy
    rm -rf "$scratch"
}
trap restore EXIT
trap 'exit 1' HUP INT TERM
rm -f $policy
printf '#!/bin/sh\nexit 101\n' >$policy
chmod +x $policy

enabled() {
    find /etc/systemd/system /etc/rc2.d -type l \( -path '*.wants/*.s*' -o -name 'S*' \) 2>/dev/null | sort
}
enabled >"$scratch/enabled"

echo "Installing$wanted" >&2
export DEBIAN_FRONTEND=noninteractive
set -- -qq -o DPkg::Lock::Timeout=300
apt-get "$@" update

# Debian 12 has Suricata only in its backports. They are read from the machine's own mirror, for this one install.
case "$wanted" in *suricata*)
    if ! apt-cache policy suricata | grep -q '^ *[0-9].* Packages'; then
        release=$(. /etc/os-release && echo "$VERSION_CODENAME")
        mirror=$(apt-get indextargets --format '$(REPO_URI)' "Origin: Debian" "Codename: $release" | head -n 1)
        if [ -z "$mirror" ]; then
            echo "no apt source offers suricata; on Ubuntu, enable the universe component" >&2
            exit 1
        fi
        cp -a /etc/apt/sources.list.d "$scratch/sources"
        echo "deb $mirror $release-backports main" >"$scratch/sources/backports.list"
        sources="Dir::Etc::SourceParts=$scratch/sources"
        apt-get "$@" -o "$sources" update
        # The others go in first, so that only Suricata and the libraries that it needs come from there.
        # shellcheck disable=SC2046
        apt-get "$@" install -y --no-install-recommends $(echo "$wanted" | sed 's/ suricata//') >&2
        apt-get "$@" -o "$sources" install -y --no-install-recommends -t "$release-backports" suricata >&2
    fi
    ;;
esac

# shellcheck disable=SC2086
apt-get "$@" install -y --no-install-recommends $wanted >&2

# Undo what the packages, and those that they depend on, have enabled.
enabled | comm -13 "$scratch/enabled" - | while read -r link; do
    case $link in
    /etc/rc2.d/*) update-rc.d "${link#/etc/rc2.d/S??}" disable ;;
    *) rm -f "$link" ;;
    esac
done
