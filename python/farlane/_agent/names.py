"""The agent has the library's names, in camel case, and Python has them with underscores."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any


def camel_cased(fields: Mapping[str, Any]) -> dict[str, Any]:
    """It leaves out what is None."""
    return {
        re.sub("_(.)", lambda match: match[1].upper(), name): value
        for name, value in fields.items()
        if value is not None
    }


def snake_cased(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name): value for name, value in fields.items()}
