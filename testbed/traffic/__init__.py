"""Benign and hostile traffic. Every generator runs in a lab host, is bounded in time and count, and stops itself."""

# No run of any generator may be longer or faster than this.
MAX_DURATION_S = 3600
MAX_RATE_PPS = 2_000_000
