"""A host with a real systemd: this machine's /usr under a new /etc and /var, booted in the lab switch's network."""

import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from testbed import CONFIGS
from testbed.waiting import wait_for

PREFIX = "/opt/rechain"
LIBRARY = f"lib/python{sys.version_info.major}.{sys.version_info.minor}"


class Machine:
    def __init__(self, pid):
        self.pid = pid

    def run(self, script, network=None, check=True):
        """`network` is a lab host whose interfaces the script is to see."""
        spaces = ["--mount", "--pid", "--root", "--wd", f"--net=/run/netns/{network.namespace}" if network else "--net"]
        own_sysctls = ["unshare", "--mount-proc"] if network else []
        command = ["nsenter", "--target", str(self.pid), *spaces, *own_sysctls, "sh", "-ec", script]
        path = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
        done = subprocess.run(command, env=path, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 or not check, f"{script}\n{done.stdout}{done.stderr}"
        return done

    def unit(self, name, key):
        return self.run(f"systemctl show --value --property {key} {name}").stdout.strip()


def _stage(root):
    """What `python3 -m venv` and `pip install` would leave in the prefix, made of what the tests run on."""
    for folder in ("usr", "etc/ld.so.conf.d", "var", "run", "tmp", "root", f"{PREFIX[1:]}/bin"):
        (root / folder).mkdir(parents=True)
    root.chmod(0o755)
    for link in (each for each in Path("/").iterdir() if each.is_symlink() and str(each.readlink()).startswith("usr")):
        (root / link.name).symlink_to(link.readlink())
    for name in ("os-release", "protocols", "services"):
        if Path("/etc", name).exists():
            shutil.copy(f"/etc/{name}", root / "etc")
    (root / "etc/machine-id").write_text("0123456789abcdef0123456789abcdef\n")
    (root / "etc/ld.so.conf").write_text("/opt/python/lib\n" if sys.base_prefix != "/usr" else "")
    prefix = root / PREFIX[1:]
    (prefix / "pyvenv.cfg").write_text("home = /opt/python/bin\n")
    (prefix / "bin/python").symlink_to(f"/opt/python/bin/{Path(sys.executable).resolve().name}")
    (prefix / "bin/rechain").write_text(f"#!{PREFIX}/bin/python\nfrom orchestrator.cli import main\nmain()\n")
    (prefix / "bin/rechain").chmod(0o755)
    site = prefix / LIBRARY / "site-packages"
    for package in ("chains", "orchestrator", "testbed", "configs"):
        shutil.copytree(CONFIGS.parent / package, site / package)
    (site / "dependencies.pth").write_text("/opt/dependencies\n")
    return [f"{sys.base_prefix}:/opt/python", f"{sysconfig.get_path('purelib')}:/opt/dependencies"]


def _cgroups(pid):
    """Those that systemd-nspawn has made beside its own, the deepest first."""
    own = {line.split(":", 2)[2].lstrip("/") for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()}
    places = [Path("/sys/fs/cgroup", tree, each) for tree in ("", "unified", "systemd") for each in own]
    tops = [top for each in places if each.name == "supervisor" for top in (each, each.with_name("payload"))]
    return sorted({group for top in tops for group in top.glob("**/")}, reverse=True)


@contextmanager
def booted(lab, root):
    binds = ["/usr", "/etc/alternatives", *_stage(root)]
    command = [
        *("systemd-nspawn", "--boot", "--quiet", "--register=no", "--keep-unit", "--console=passive"),
        *(f"--directory={root}", f"--network-namespace-path=/run/netns/{lab.switch.namespace}"),
        *("--resolv-conf=off", "--timezone=off", "--link-journal=no", "--capability=CAP_NET_ADMIN"),
        *(f"--bind-ro={each}" for each in binds),
        *("--tmpfs=/usr/local", f"--bind={lab.switch.directory}:/run/openvswitch"),
        *("--", "systemd.unit=basic.target", "systemd.firstboot=off"),
    ]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, start_new_session=True
    ) as boot:
        lab.ledger.record_process(boot.pid)

        def init():
            assert boot.poll() is None, boot.stderr.read()
            return next((each for each in psutil.Process(boot.pid).children() if each.name() == "systemd"), None)

        first = wait_for(init, "systemd to start")
        lab.ledger.record_process(first.pid)
        machine = Machine(first.pid)
        try:
            wait_for(lambda: machine.run("systemctl is-active basic.target", check=False).returncode == 0, "the boot")
            machine.run("ldconfig")
            yield machine
        finally:
            print(machine.run("journalctl --no-pager -o short-monotonic -u 'rechain*'", check=False).stdout)
            groups = _cgroups(boot.pid)
            first.kill()
            boot.wait()
            for group in groups:
                with suppress(OSError):
                    group.rmdir()
