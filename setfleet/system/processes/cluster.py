"""Runs one node of a Ray cluster, on the address that the user gives."""

import ipaddress
import socket
import time
from urllib.parse import urlsplit

from setfleet.core.errors import InputError, RunError
from setfleet.core.tokens import strong_secret
from setfleet.system.processes.interrupts import Interrupts
from setfleet.system.storage.journal import logger

_CONNECT_SECONDS = 3.0
_LOOK_SECONDS = 0.2


def require_reachable(address: str) -> None:
    """Ray itself retries for many minutes before it says so."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise InputError(f"a cluster's address is HOST:PORT, not {address!r}") from None
    except OSError as error:
        raise InputError(f"no cluster answers at {address}: {error.strerror or error}") from error


def cluster_head(ip: str, port: int = 6379) -> None:
    """Runs a head node until Ctrl-C or SIGTERM."""
    _run_node(ip, port, head=None)


def cluster_join(head: str, ip: str) -> None:
    """Runs a node of the cluster at `head` until Ctrl-C or SIGTERM."""
    require_reachable(head)
    _run_node(ip, None, head)


def _run_node(ip: str, port: int | None, head: str | None) -> None:
    token = strong_secret("on every machine alike")
    _require_own_address(ip, port or 0)
    from setfleet.system.processes.ray_runtime import running_node

    with Interrupts() as interrupts, running_node(token, ip, port, head) as node:
        logger.info(f"node {ip} is up; train with --address {node.gcs_address}")
        while not interrupts.received():
            if dead := node.dead_processes():
                raise RunError(f"this node's {dead[0][0]} has ended; it may have lost the head")
            time.sleep(_LOOK_SECONDS)


def _require_own_address(ip: str, port: int) -> None:
    try:
        address = ipaddress.ip_address(ip)
        if address.is_unspecified:
            raise ValueError("other nodes need an address that they can dial")
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        socket.create_server((ip, port), family=family).close()
    except (ValueError, OverflowError, OSError) as error:
        raise InputError(f"cannot listen on {ip}{f', port {port}' if port else ''}: {error}") from error
