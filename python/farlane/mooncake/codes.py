"""Mooncake's callers get a number for a failure, so its cause goes to the log."""

from __future__ import annotations

import logging

from .._errors import FarlaneError

INTERNAL_ERROR = -1
NO_AVAILABLE_HANDLE = -200
INVALID_PARAMS = -600
ILLEGAL_CLIENT = -601
OBJECT_NOT_FOUND = -704
TRANSFER_FAIL = -800
RPC_FAIL = -900
RPC_TIMEOUT = -901
NOT_SUPPORTED = -1012

_CODES = {
    "INVALID_ARGUMENT": INVALID_PARAMS,
    "OUT_OF_RANGE": INVALID_PARAMS,
    "NAME_IN_USE": INVALID_PARAMS,
    "CLOSED": INVALID_PARAMS,
    "LIMIT_EXCEEDED": NO_AVAILABLE_HANDLE,
    "ACCESS_DENIED": ILLEGAL_CLIENT,
    "REGION_GONE": TRANSFER_FAIL,
    "REGION_NOT_FOUND": TRANSFER_FAIL,
    "PEER_UNREACHABLE": RPC_FAIL,
    "PROTOCOL_ERROR": RPC_FAIL,
    "TIMEOUT": RPC_TIMEOUT,
    "UNSUPPORTED": NOT_SUPPORTED,
}

_log = logging.getLogger("farlane.mooncake")
_warned: dict[str, object] = {}


def code_of(error: FarlaneError) -> int:
    return _CODES.get(error.code, INTERNAL_ERROR)


def report(call: str, error: FarlaneError) -> int:
    """Logs one line, and gives Mooncake's code."""
    _log.error("Farlane: %s failed: %s", call, " ".join(str(error).replace("\n", ". ", 1).split()))
    return code_of(error)


def warn(message: str) -> None:
    _log.warning("Farlane: %s", message)


def warn_once(message: str) -> None:
    # Of threads that come at once, only one gets its own mark back.
    mark = object()
    if _warned.setdefault(message, mark) is mark:
        warn(message)
