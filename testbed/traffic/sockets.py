"""Socket options that Python has no name for."""

import struct

SO_RCVBUFFORCE = 33

RESET_ON_CLOSE = struct.pack("ii", 1, 0)
"""For SO_LINGER."""
