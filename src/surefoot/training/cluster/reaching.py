"""Finding out quickly that no server is at an address. JAX and Ray would each go on trying for minutes."""

import contextlib
import socket
import time
from urllib.parse import urlsplit

from surefoot.errors import SurefootError

_TRY_SECONDS = 3.0
# Both serve gRPC, whose servers answer HTTP/2's greeting with a frame of settings.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_FRAME_TYPE, _SETTINGS = slice(3, 4), b"\x04"


def host_and_port(address: str, what: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise SurefootError(f"Give the address of {what} as HOST:PORT, such as node1:6379, not as {address!r}.")


def require_server(address: str, what: str, remedy: str, *, seconds: float) -> None:
    """Raise unless a server, which may still be starting, answers within about `seconds`."""
    where, deadline = host_and_port(address, what), time.monotonic() + seconds
    while True:
        try:
            with socket.create_connection(where, _TRY_SECONDS) as connection:
                connection.sendall(_GREETING)
                if connection.recv(16)[_FRAME_TYPE] == _SETTINGS:
                    return
                reason = "something else answers there"
        except OSError as error:
            reason = error.strerror or str(error)
        if time.monotonic() >= deadline:
            raise SurefootError(f"Cannot reach {what} at {address} ({reason}). {remedy}")
        time.sleep(0.25)
