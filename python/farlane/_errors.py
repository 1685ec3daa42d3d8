from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class FarlaneError(Exception):
    """Callers branch on `code`. The message gives the values involved, and `hint` the fix where it is known."""

    def __init__(self, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} ({self.code})" + (f"\n{self.hint}" if self.hint else "")


class BatchError(FarlaneError):
    """Some keys of a batch failed. Its `code` is that of the first, and `results` has None for each of them."""

    def __init__(self, failures: Mapping[int, FarlaneError], results: list[Any]) -> None:
        self.failures = dict(sorted(failures.items()))
        self.results = [None if index in failures else result for index, result in enumerate(results)]
        index, first = next(iter(self.failures.items()))
        message = f"{len(failures)} of {len(results)} keys failed, the first at index {index}: {first.message}"
        super().__init__(first.code, message, first.hint)
        # So that it can be pickled, as a pool of processes does.
        self.args = (self.failures, self.results)


def error_from(fields: Mapping[str, Any]) -> FarlaneError:
    return FarlaneError(fields["code"], fields["message"], fields.get("hint"))


def invalid(message: str, hint: str | None = None) -> FarlaneError:
    return FarlaneError("INVALID_ARGUMENT", message, hint)


def kind_of(value: object) -> str:
    """The value's type with its article, for a message: "an int"."""
    if value is None:
        return "None"
    name = type(value).__name__
    return f"{'an' if name.lower().startswith(('a', 'e', 'i', 'o', 'nd')) else 'a'} {name}"
