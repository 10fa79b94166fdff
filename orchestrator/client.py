"""Call a running daemon. Whatever goes wrong comes back as one sentence."""

import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import httpx

from orchestrator.config import Config
from orchestrator.errors import RechainError, Unauthorised, Unreachable
from orchestrator.report import printable


class Client:
    def __init__(
        self, url: str, token_file: Path, authority: Path | None, *, timeout_s: float = 30, by_name: bool = True
    ):
        """`authority` is the certificate to trust in place of the system's; `by_name` also checks the host's name."""
        try:
            token = token_file.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            hint = "; use sudo, or --token-file" if isinstance(error, PermissionError) else "; has the daemon run yet?"
            raise Unauthorised(f"cannot read the token in {token_file}: {error.strerror}{hint}") from None
        if not (token.isascii() and token.isprintable() and token):
            raise Unauthorised(f"{token_file} does not hold a token, which is one line of plain text")
        try:
            context = ssl.create_default_context(cafile=authority) if url.lower().startswith("https") else None
        except OSError as error:
            raise RechainError(f"cannot load the certificate {authority}: {error.strerror or error}") from None
        if context:
            context.check_hostname = by_name
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        self._url = url
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            verify=context or False,
            timeout=timeout_s,
            trust_env=False,
        )

    @classmethod
    def for_config(cls, config: Config, token_file: Path | None = None) -> "Client":
        """As the admin, on the daemon's own host."""
        address, tls = config.api.listen, config.api.tls
        if address.host.is_unspecified:
            address = address._replace(host=ip_address("127.0.0.1" if address.host.version == 4 else "::1"))
        certificate = config.directory / tls.certificate if tls else None
        url = f"{'https' if tls else 'http'}://{address}"
        return cls(url, token_file or config.state_dir / "token", certificate, by_name=False)

    def call(self, method: str, path: str, **options: Any) -> Any:
        with self._reaching():
            return self._read(self._http.request(method, path, **options))

    def listing(self, key: str) -> list[Any]:
        """All of its pages."""
        page = self.call("GET", f"/{key}")
        items = list(page[key])
        while page["next"]:
            page = self.call("GET", f"/{key}", params={"cursor": page["next"]})
            items += page[key]
        return items

    def events(self, params: Mapping[str, str]) -> Iterator[Any]:
        with self._reaching(), self._http.stream("GET", "/events", params=params) as response:
            if not response.is_success:
                response.read()
                self._read(response)
            yield from (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
        raise Unreachable(f"rechain at {self._url} has ended the stream")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unreachable(f"no answer from rechain at {self._url}: {error or type(error).__name__}") from None

    def _read(self, response: httpx.Response) -> Any:
        with suppress(ValueError, KeyError, TypeError):
            if response.is_success:
                return response.json() if response.content else None
            kind = Unauthorised if response.status_code in (401, 403) else RechainError
            raise kind(printable(str(response.json()["detail"])))
        raise Unreachable(f"{self._url} answered {response.status_code}, and not as rechain does")
