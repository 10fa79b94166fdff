"""`rechain keys`: have OpenSSL make the keys for the control channel.

The daemon's certificate signs itself, and is all that a switch trusts. So no switch's key can pose as the daemon.
"""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.agent.source import output_of
from orchestrator.config import Config
from orchestrator.config.values import suggestion
from orchestrator.errors import RechainError
from orchestrator.openflow.trust import certified_name

DAYS = 3650


def make_keys(config: Config, directory: Path, groups: Sequence[Sequence[str]]) -> Iterator[str]:
    """`groups` are switches that share a key."""
    switches, shared = config.topology.switches, [name for group in groups for name in group]
    for name in shared:
        if name not in switches or shared.count(name) > 1:
            cause = "is named twice" if name in switches else f"is no switch of the config{suggestion(name, switches)}"
            raise RechainError(f"--share: {name!r} {cause}")
    directory = directory.absolute()
    authority, daemon = directory / "authority", directory / "daemon"
    try:
        (directory / "switches").mkdir(parents=True, exist_ok=True)
        yield _make(authority, "rechain switches", ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign"])
        yield _make(daemon, "rechain", ["basicConstraints=critical,CA:TRUE", "extendedKeyUsage=serverAuth"])
        if config.state_dir.exists() and os.geteuid() == 0:  # The daemon's own user must be able to read it.
            shutil.chown(f"{daemon}.key", config.state_dir.stat().st_uid)
        for group in (*filter(None, groups), *([name] for name in switches if name not in shared)):
            names = [certified_name(switches[name].dpid) for name in group]
            extensions = ["basicConstraints=critical,CA:FALSE", "extendedKeyUsage=clientAuth"]
            extensions.append(f"subjectAltName={','.join(f'DNS:{name}' for name in names)}")
            yield _make(stem := directory / "switches" / group[0], names[0], extensions, authority)
            held = output_of("openssl", "x509", "-noout", "-ext", "subjectAltName", "-in", f"{stem}.crt")
            if held.count("DNS:") != len(names) or not all(name in held for name in names):
                raise RechainError(f"{stem}.crt is for other dpids; remove it and its key to have them made anew")
    except OSError as error:
        raise RechainError(f"cannot write to {directory}: {error.strerror}") from None
    files = {"certificate": f"{daemon}.crt", "key": f"{daemon}.key", "authority": f"{authority}.crt"}
    yield f"\nAdd to the config's openflow section:\n  tls: {json.dumps(files)}"
    yield "Copy to each switch its own key and certificate, and daemon.crt. On Open vSwitch:"
    yield "  ovs-vsctl set-ssl /etc/openvswitch/SWITCH.key /etc/openvswitch/SWITCH.crt /etc/openvswitch/daemon.crt"
    yield f"  ovs-vsctl set controller BRIDGE 'target=\"ssl:DAEMON_ADDRESS:{config.openflow.listen.port}\"'"
    yield "authority.key is needed only to make more keys, so keep it somewhere else."


def _make(stem: Path, name: str, extensions: Sequence[str], signer: Path | None = None) -> str:
    key, certificate = Path(f"{stem}.key"), Path(f"{stem}.crt")
    if certificate.exists():
        return f"kept {certificate}"
    if key.exists():
        raise RechainError(f"{key} has no certificate; remove it to have both made anew")
    if signer and not Path(f"{signer}.key").exists():
        raise RechainError(f"{signer}.key is needed to sign {certificate}; put it back")
    output_of(
        *("openssl", "req", "-x509", "-config", os.devnull, "-noenc", "-days", str(DAYS), "-subj", f"/CN={name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", str(key), "-out", str(certificate)),
        *(word for each in extensions for word in ("-addext", each)),
        *(("-CA", f"{signer}.crt", "-CAkey", f"{signer}.key") if signer else ()),
    )
    return f"made {certificate} and its key"
