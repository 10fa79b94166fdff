"""The lab: real switches, members and servers in network namespaces. It drives the daemon only as a user does."""

import sys
from pathlib import Path

CONFIGS = Path(__file__).resolve().parent.parent / "configs"
RECHAIN = sys.executable, "-P", "-m", "orchestrator"


class LabError(Exception):
    """Something that the user can mend. It is shown as its message alone."""
