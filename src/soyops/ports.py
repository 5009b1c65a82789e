"""Addresses for the servers that SoyOps starts."""

import os
import socket

from soyops.errors import InputError


def resolve_host(host: str) -> str:
    try:
        return host if ":" in host else socket.gethostbyname(host)
    except OSError:
        raise InputError(f"{host} is not an address of this machine. Give one, such as 127.0.0.1.") from None


def require_free_port(address: str, port: int) -> int:
    """Port 0 finds any free one."""
    try:
        with socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        ) as held:
            return held.getsockname()[1]
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"Cannot listen on {address} port {port} ({cause}). Choose another with --port.") from None


def web_address(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
