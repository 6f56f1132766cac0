"""How to reach a gateway."""

import ipaddress
import os
import ssl
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from setfleet.core.errors import InputError
from setfleet.core.files import PathLike
from setfleet.core.tokens import TOKEN_VARIABLE
from setfleet.deploy.wire import MAX_BYTES

_SCHEMES = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Address:
    url: str
    token: str = field(repr=False)
    tls: ssl.SSLContext | None

    @classmethod
    def of(cls, url: str, token: str | None, ca_file: PathLike | None = None, insecure: bool = False) -> Self:
        """The token is `token`, or else in the link, or else in the environment."""
        try:
            parts = urlsplit(url.strip() if "://" in url else f"ws://{url.strip()}")
            scheme, _ = _SCHEMES[parts.scheme], parts.port
        except (KeyError, ValueError):
            raise InputError("a gateway's address is ws://HOST:PORT or wss://HOST:PORT") from None
        if not parts.hostname or parts.username:
            raise InputError("a gateway's address is ws://HOST:PORT or wss://HOST:PORT")
        if scheme == "ws" and not (insecure or is_loopback(parts.hostname)):
            raise InputError(f"the token would reach {parts.hostname} unencrypted; use wss://, or --insecure")
        token = (
            token or parse_qs(parts.fragment).get("token", [""])[0] or os.environ.get(TOKEN_VARIABLE, "")
        ).strip()
        if not token or not (token.isascii() and token.isprintable()):
            raise InputError(f"set {TOKEN_VARIABLE} to a token that `setfleet tokens RUN` prints")
        try:
            tls = ssl.create_default_context(cafile=ca_file) if scheme == "wss" else None
        except OSError as error:
            raise InputError(f"cannot use the certificate {ca_file}: {error.strerror or error}") from error
        return cls(f"{scheme}://{parts.netloc}{parts.path.rstrip('/')}", token, tls)

    def open(self, path: str) -> connect:
        options: dict[str, Any] = {"ssl": self.tls} if self.tls else {}
        return connect(
            self.url + path,
            additional_headers={"Authorization": f"Bearer {self.token}"},
            compression=None,
            proxy=None,
            max_size=MAX_BYTES,
            open_timeout=3,
            ping_interval=2,
            ping_timeout=4,
            close_timeout=1,
            **options,
        )


def final_refusal(error: Exception) -> InputError | None:
    """The error to end with, if trying again would not help."""
    if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403, 404):
        return InputError(
            f"the gateway refused: {bytes(error.response.body).decode(errors='replace').strip()[:200]}"
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return InputError(f"the gateway's certificate is not trusted: {error.verify_message}; see --ca-file")
    return None
