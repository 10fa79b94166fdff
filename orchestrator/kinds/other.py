"""Any other host that forwards frames between two ports and keeps their tag."""

from orchestrator.kinds import Kind

KIND = Kind()
