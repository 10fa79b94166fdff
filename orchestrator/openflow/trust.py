"""Mutual TLS with the switches. A certificate is good only for the dpids that it names."""

import re
import ssl
from dataclasses import dataclass

from orchestrator.config import Config
from orchestrator.errors import NotConfirmed, RechainError
from orchestrator.openflow.connection import Connection

_NAME = re.compile(r"dpid-([0-9a-f]{16})", re.IGNORECASE)


def certified_name(dpid: int) -> str:
    return f"dpid-{dpid:016x}"


@dataclass(frozen=True)
class Trust:
    context: ssl.SSLContext
    authority: bytes

    async def dpids_of(self, connection: Connection) -> set[int]:
        if connection.closed.done():
            raise NotConfirmed(connection.closed.result())
        try:
            certificate = await connection.secure(self.context)
        except ssl.SSLCertVerificationError as error:
            raise NotConfirmed(f"its certificate is not accepted: {error.verify_message}") from None
        except OSError as error:
            cause = str(getattr(error, "reason", None) or "it closed the connection").lower().replace("_", " ")
            raise NotConfirmed(f"no TLS handshake: {cause}; a switch needs an ssl: target and its keys") from None
        names = (name for kind, name in certificate.get("subjectAltName", ()) if kind == "DNS")
        return {int(found[1], 16) for found in map(_NAME.fullmatch, names) if found}


def load_trust(config: Config) -> Trust | None:
    if (tls := config.openflow.tls) is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    context.options |= ssl.OP_NO_RENEGOTIATION
    try:
        context.load_cert_chain(config.directory / tls.certificate, config.directory / tls.key, password=b"")
        context.load_verify_locations(config.directory / tls.authority)
        return Trust(context, (config.directory / tls.authority).read_bytes())
    except OSError as error:
        raise RechainError(f"cannot load the files under openflow.tls: {error}") from None
