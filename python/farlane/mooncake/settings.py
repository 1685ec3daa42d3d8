"""From the settings that Mooncake's callers give to those of an engine."""

from __future__ import annotations

import os
import re
from typing import Any

from ..errors import FarlaneError, invalid
from ..memory.buffer import whole_number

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
