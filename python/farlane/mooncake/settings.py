"""From the settings that Mooncake's callers give to those of an engine."""

from __future__ import annotations

import os
import random
import re
from typing import Any

from .._errors import FarlaneError, invalid
from .._memory.buffer import whole_number
from .._node import Node, connect

_PORT_TRIES = 20
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([KMGT]?)B?\s*", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(\[[^\]]+\]|[^:\s]+)(?::(\d+))?")


def parse_size(name: str, size: Any) -> int:
    """A number of bytes, or text such as "16 MB". Mooncake's units are powers of 1024."""
    if not isinstance(size, str):
        return whole_number(name, size)
    if not (match := _SIZE.fullmatch(size)):
        raise invalid(f"{name} must be a size such as 4096 or '16 MB', not {size!r:.80}")
    return int(float(match[1]) * 2 ** (10 * ["", "K", "M", "G", "T"].index(match[2].upper())))


def split_host(name: str, address: Any) -> tuple[str, int | None]:
    """Gives the host, in brackets if it is an IPv6 address, and the port if there is one."""
    if isinstance(address, str):
        if match := _HOST_AND_PORT.fullmatch(address):
            if int(match[2] or 0) < 2**16:
                return match[1], int(match[2]) if match[2] else None
        elif address.count(":") > 1 and "/" not in address:
            return f"[{address}]", None
    raise invalid(f"{name} must be a host, with or without a port, not {address!r:.80}")


def engine_options(host: str, port: int, protocol: Any, devices: Any) -> dict[str, Any]:
    """For `connect`, which adds FARLANE_SECRET and FARLANE_TRANSPORT."""
    if protocol not in ("tcp", "rdma"):
        raise FarlaneError("UNSUPPORTED", f"there is no protocol {protocol!r:.80}", "Give 'rdma' or 'tcp'.")
    options: dict[str, Any] = {"listen": f"{host}:{port}"}
    if protocol == "tcp":
        if not os.environ.get("FARLANE_TRANSPORT"):
            options["transports"] = ["shm", "tcp"]
    elif devices and devices != "auto-discovery":
        options["devices"] = str(devices).replace(",", " ").split()
    return options


def ports_to_try(wanted: int | None, bounds_by_variable: dict[str, int]) -> list[int]:
    """Mooncake's range, which a firewall may have been opened for. All ranks of a host are often given one port."""
    bounds = [os.environ.get(name, str(default)) for name, default in bounds_by_variable.items()]
    if not all(map(str.isdecimal, bounds)) or not 0 < int(bounds[0]) <= int(bounds[1]) < 2**16:
        raise invalid(f"{' and '.join(bounds_by_variable)} are no range of ports: {tuple(bounds)}")
    ports = range(int(bounds[0]), int(bounds[1]) + 1)
    # Serving programs seed the shared generator, alike in all ranks.
    return ([wanted] if wanted else []) + random.SystemRandom().sample(ports, min(_PORT_TRIES, len(ports)))


def connect_on_free_port(host: str, ports: list[int], protocol: Any, devices: Any, **options: Any) -> Node:
    for port in ports[:-1]:
        try:
            return connect(**options, **engine_options(host, port, protocol, devices))
        except FarlaneError as error:
            if error.code != "ADDRESS_IN_USE":
                raise
    return connect(**options, **engine_options(host, ports[-1], protocol, devices))
