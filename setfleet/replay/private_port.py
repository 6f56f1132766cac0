"""Makes a port that a library has opened private to this process. Reverb has no address and no password."""

import ctypes
import os
import socket
import struct

import psutil

from setfleet.core.errors import RunError

_ATTACH_FILTER, _DETACH_FILTER = 26, 27  # Linux's socket options, which Python does not name
_DROP_EVERY_PACKET = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # BPF: return 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def confine_to_loopback(port: int) -> None:
    _set_on_listeners(port, socket.SO_BINDTODEVICE, b"lo")


def admit_no_more(port: int) -> None:
    """The connections that stand go on. Raises if another process has made one of them."""
    _set_on_listeners(port, _ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(_DROP_EVERY_PACKET)))
    connected = [one for one in psutil.Process().net_connections("tcp") if one.raddr]
    peers = {one.raddr.port for one in connected if one.laddr.port == port}
    if peers - {one.laddr.port for one in connected if one.raddr.port == port}:
        raise RunError(f"another program has connected to the replay table, on port {port}")


def admit_again(port: int) -> None:
    _set_on_listeners(port, _DETACH_FILTER, bytes(4))


def _set_on_listeners(port: int, option: int, value: bytes) -> None:
    sockets = psutil.Process().net_connections("tcp")
    listeners = [one.fd for one in sockets if one.status == psutil.CONN_LISTEN and one.laddr.port == port]
    if not listeners:
        raise RunError("Reverb's port cannot be made private on this kernel; use --replay memory")
    for descriptor in listeners:
        with socket.socket(fileno=os.dup(descriptor)) as listener:
            listener.setsockopt(socket.SOL_SOCKET, option, value)
