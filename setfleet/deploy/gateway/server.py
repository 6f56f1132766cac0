"""Lets a connection in, or not, and hands it to its conversation. Also serves the console's files."""

import json
import logging
import socket
from collections import Counter
from contextlib import suppress
from http import HTTPStatus
from importlib.resources import files

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.datastructures import Headers
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from setfleet.core.errors import InputError
from setfleet.deploy import wire
from setfleet.deploy.gateway import console_talk
from setfleet.deploy.gateway.access import Keys, is_allowed_origin, tls_context
from setfleet.deploy.gateway.hub import Hub
from setfleet.deploy.gateway.openpi import talk_openpi
from setfleet.deploy.gateway.robot_talk import talk_to_robot
from setfleet.settings import GatewaySettings

_ROLE_FOR = {"/robot": "robot", "/": "robot", "/console": "viewer", "/device": "operator"}
_PROTOCOL, _TOKEN_PROTOCOL = Subprotocol("setfleet"), "token."  # a browser can set no other header
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Connection": "close",
}


def _header(request: Request, name: str) -> str | None:
    return ",".join(request.headers.get_all(name)) or None


def _token(request: Request) -> str:
    for offered in (_header(request, "Sec-WebSocket-Protocol") or "").split(","):
        if offered.strip().startswith(_TOKEN_PROTOCOL):
            with suppress(ValueError):
                return bytes.fromhex(offered.strip().removeprefix(_TOKEN_PROTOCOL)).decode()
    return (_header(request, "Authorization") or "").partition(" ")[2]  # after Bearer or Api-Key


class Doorkeeper:
    def __init__(self, hub: Hub, keys: Keys, settings: GatewaySettings) -> None:
        self._hub, self._keys, self._settings = hub, keys, settings
        # By path and role, so that viewers cannot crowd out operators.
        self._connected: Counter[tuple[str, bool]] = Counter()
        self._files = {
            f"/{file.name}": file.read_bytes()
            for file in files("setfleet.deploy").joinpath("console").iterdir()
        }

    async def open(self, listener: socket.socket) -> Server:
        quiet = logging.getLogger("setfleet.websockets")
        quiet.setLevel(logging.CRITICAL)  # it logs a traceback for every stray connection
        return await serve(
            self._converse,
            sock=listener,
            ssl=tls_context(self._settings),
            process_request=self._admit,
            select_subprotocol=lambda _, offered: _PROTOCOL if _PROTOCOL in offered else None,
            compression=None,
            max_size=wire.MAX_BYTES,
            max_queue=4,
            open_timeout=5,
            ping_interval=5,
            ping_timeout=20,
            close_timeout=1,
            server_header=None,
            logger=quiet,
        )

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        path = request.path.partition("?")[0]
        roles = self._keys.roles(_token(request))
        if not _header(request, "Upgrade"):
            return self._page(connection, path, roles)
        if path not in _ROLE_FOR:
            return connection.respond(HTTPStatus.NOT_FOUND, "no such endpoint\n")
        if not is_allowed_origin(_header(request, "Origin"), _header(request, "Host"), self._settings):
            return connection.respond(HTTPStatus.FORBIDDEN, "this origin is not in gateway.origins\n")
        if not roles:
            return connection.respond(HTTPStatus.UNAUTHORIZED, "wrong or missing token\n")
        if _ROLE_FOR[path] not in roles:
            return connection.respond(HTTPStatus.FORBIDDEN, f"this needs the {_ROLE_FOR[path]} token\n")
        if self._connected[path, "operator" in roles] >= self._settings.max_connections:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "too many connections\n")
        if path in ("/console", "/device"):
            connection.protocol.max_message_size = console_talk.MAX_BYTES
        return None

    def _page(self, connection: ServerConnection, path: str, roles: set[str]) -> Response:
        """The files hold nothing of the run, so they need no token."""
        if path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if path == "/role":
            return connection.respond(
                HTTPStatus.OK if roles else HTTPStatus.UNAUTHORIZED, json.dumps(sorted(roles))
            )
        if (content := self._files.get(path := "/index.html" if path == "/" else path)) is None:
            return connection.respond(HTTPStatus.NOT_FOUND, "no such page\n")
        kind = {
            "Content-Type": f"{_TYPES[path.rpartition('.')[2]]}; charset=utf-8",
            "Content-Length": str(len(content)),
        }
        return Response(HTTPStatus.OK, "OK", Headers(_PAGE_HEADERS | kind), content)

    async def _converse(self, connection: ServerConnection) -> None:
        assert connection.request
        path = connection.request.path.partition("?")[0]
        may_operate = "operator" in self._keys.roles(_token(connection.request))
        self._connected[path, may_operate] += 1
        try:
            if path == "/robot":
                await talk_to_robot(self._hub, connection)
            elif path == "/console":
                await console_talk.talk_to_console(self._hub, connection, may_operate)
            elif path == "/device":
                await console_talk.talk_to_device(self._hub, connection)
            else:
                await talk_openpi(self._hub, connection)
        except InputError as error:
            await _refuse(connection, path, str(error))
        except (ConnectionClosed, TimeoutError):
            pass
        except Exception:
            logging.getLogger("setfleet").exception(f"the gateway dropped a connection to {path}")
            raise
        finally:
            self._connected[path, may_operate] -= 1


async def _refuse(connection: ServerConnection, path: str, reason: str) -> None:
    """Each protocol has its own way."""
    refusal = {"type": "refusal", "reason": reason}
    with suppress(ConnectionClosed):
        await connection.send(
            reason if path == "/" else wire.encode(refusal) if path == "/robot" else json.dumps(refusal)
        )
        await connection.close(CloseCode.INTERNAL_ERROR if path == "/" else wire.REFUSED, "refused")
