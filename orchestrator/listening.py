"""Bind one of the daemon's sockets, or say why that cannot be done."""

import os
import socket

from orchestrator.config.values import Address
from orchestrator.errors import RechainError

# A tenth of a second of samples at the highest rate, as far as the kernel allows.
SFLOW_BUFFER_BYTES = 1 << 20

BACKLOG = 1024


def listen(key: str, address: Address) -> socket.socket:
    family = socket.AF_INET6 if address.host.version == 6 else socket.AF_INET
    try:
        if key == "sflow":
            listener = socket.socket(family, socket.SOCK_DGRAM)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SFLOW_BUFFER_BYTES)
            listener.bind((str(address.host), address.port))
            return listener
        listener = socket.create_server((str(address.host), address.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise RechainError(
            f"cannot listen on {address}: {cause}; stop what listens there, or change {key}.listen"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit it.
    return listener
