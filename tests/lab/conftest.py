"""Lab tests run on real programs and judge at the receiver. Where the lab cannot be built they fail; none skips."""

import pytest

from testbed.lab.layout import Layout
from testbed.lab.network import temporary_lab


def watched(layout=None, **options):
    with temporary_lab(layout, **options) as lab:
        yield lab
        if lab.daemon.config_path.exists():
            print(lab.daemon.log)
            assert "Traceback" not in lab.daemon.log
        for path in lab.ledger.directory.glob("*/agent.log"):
            assert "Traceback" not in path.read_text()


@pytest.fixture
def lab():
    yield from watched()


@pytest.fixture
def pickup_lab():
    yield from watched(pickup=True)


@pytest.fixture
def ring():
    """The paper's four switches."""
    yield from watched(Layout.shipped("paper.yaml"), pickup=True)


@pytest.fixture
def laid_out(request):
    yield from watched(Layout(config=request.param))


@pytest.fixture
def ready(lab):
    lab.daemon.start(lab.config())
    lab.daemon.wait_ready()
    return lab
