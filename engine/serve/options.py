"""Where to serve, checked before any engine starts."""

import ipaddress
import os
import socket

from msgspec import Struct

from flametune.engine.errors import InputError

KEY_VARIABLE = "FLAMETUNE_API_KEY"


class Endpoint(Struct, frozen=True):
    host: str = "127.0.0.1"
    port: int = 8000
    capture: str | None = None
    replace: bool = False

    def bind(self) -> socket.socket:
        """The socket is bound but not yet listening, so clients are refused until the pool is up."""
        try:
            family, kind, _, _, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            if not (ipaddress.ip_address(address[0]).is_loopback or os.environ.get(KEY_VARIABLE)):
                raise InputError(f"Serving on {self.host} reaches beyond this machine, so set {KEY_VARIABLE} first.")
            bound = socket.socket(family, kind, socket.IPPROTO_TCP)
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
        except OSError as error:
            raise InputError(
                f"Cannot serve on {self.host}:{self.port}: {error.strerror}; change --host or --port."
            ) from None
        return bound
