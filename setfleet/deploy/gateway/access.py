"""Who may connect, and how the connection is protected."""

import hmac
import json
import os
import secrets
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from setfleet.core.errors import InputError
from setfleet.core.files import read_json, write_atomically
from setfleet.core.tokens import ROLES, secret, strong_secret
from setfleet.deploy.robot.address import is_loopback
from setfleet.settings import GatewaySettings


@dataclass(frozen=True)
class Keys:
    """The secret opens every role. Each role's token is derived from it, and reveals no other."""

    run: str
    secret: str = field(repr=False)

    @classmethod
    def of(cls, path: Path) -> Self:
        """They last as long as the run, so links and robots keep working after a resume."""
        if not path.exists():
            made = {"run": secrets.token_hex(8), "secret": secrets.token_hex(32)}
            write_atomically(path, json.dumps(made).encode(), private=True)
        stored = read_json(path, default=None)
        return cls(stored["run"], secret() or stored["secret"])

    def token(self, role: str) -> str:
        digest = hmac.digest(self.secret.encode(), f"{self.run} {role}".encode(), "sha256")
        return f"{role}-{digest.hex()[:32]}"

    def roles(self, token: str) -> set[str]:
        def matches(known: str) -> bool:
            return hmac.compare_digest(token.encode(errors="replace"), known.encode())

        roles = {role for role in ROLES if matches(self.secret) or matches(self.token(role))}
        return roles | {"viewer"} if "operator" in roles else roles


def is_allowed_origin(origin: str | None, host: str | None, settings: GatewaySettings) -> bool:
    """Only browsers send one. A page from anywhere else must not reach a robot through its visitor."""
    try:
        return origin is None or origin in settings.origins or urlsplit(origin).netloc == (host or None)
    except ValueError:
        return False


def tls_context(settings: GatewaySettings) -> ssl.SSLContext | None:
    if not settings.certificate:
        if settings.key:
            raise InputError("gateway.key needs gateway.certificate")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate, key = (name and Path(name).expanduser() for name in (settings.certificate, settings.key))
    try:
        context.load_cert_chain(certificate or "", key or None, password=lambda: b"")
    except OSError as error:
        raise InputError(
            f"cannot use the certificate {certificate} with its key: {error.strerror}"
        ) from error
    return context


def listen(settings: GatewaySettings, port: int) -> socket.socket:
    """Refuses whatever would expose the robots."""
    if not is_loopback(settings.host):
        if not (settings.certificate or settings.insecure):
            raise InputError(
                f"on {settings.host}, tokens would cross the network unencrypted; "
                "set gateway.certificate and gateway.key, or gateway.insecure"
            )
        if secret():
            strong_secret("beyond loopback")
    tls_context(settings)
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"cannot listen on {settings.host}, port {port}: {cause}") from error


def base_url(settings: GatewaySettings, port: int) -> str:
    host = socket.gethostname() if settings.host in ("", "0.0.0.0", "::") else settings.host
    return f"{'https' if settings.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
