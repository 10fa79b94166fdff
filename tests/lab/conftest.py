"""Lab tests run on real programs and judge at the receiver. Where the lab cannot be built they fail; none skips."""

import pytest

from testbed.lab.network import temporary_lab


@pytest.fixture
def lab():
    with temporary_lab() as lab:
        yield lab
        if lab.daemon.config_path.exists():
            print(lab.daemon.log)
            assert "Traceback" not in lab.daemon.log


@pytest.fixture
def ready(lab):
    lab.daemon.start(lab.config())
    lab.daemon.wait_ready()
    return lab
