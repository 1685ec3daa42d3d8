from __future__ import annotations

import ctypes
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._agent.connection import Fields
from ._agent.deadline import Deadline
from ._agent.names import snake_cased
from ._agent.session import Session
from ._errors import BatchError, FarlaneError, invalid, kind_of
from ._memory.direct import GpuDirect
from ._memory.moving import Move, Route
from ._memory.slots import Slots
from ._memory.spans import Spans, address_of

Items = Mapping[str, Any] | Iterable[tuple[str, Any]]

_MAX_VALUE_BYTES = 2**31

# Bytes that may be filled until somebody else has seen them.
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def _keys_of(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, (str, bytes)) or not isinstance(keys, Iterable):
        raise invalid(f"keys must be a list of strings, not {kind_of(keys)}")
    return list(keys)


def _split(items: Items) -> tuple[list[str], list[Any]]:
    if isinstance(items, Mapping):
        return list(items), list(items.values())
    try:
        pairs = [(key, value) for key, value in items]
    except (TypeError, ValueError):
        raise invalid("items must be a dict, or pairs of a key and a buffer") from None
    return [key for key, _ in pairs], [value for _, value in pairs]


class Cache:
    """
    Values by key, in the memory of any number of processes. A key names its content, so a value never changes.

    A value is any contiguous buffer, array or tensor, a `Pointer`, or a list of them, joined. Timeouts are in seconds.
    If some keys of a batch fail, it raises a `BatchError`, which has the results of the others.
    """

    def __init__(self, session: Session, slots: Slots, gpu_direct: GpuDirect, name: str, opened: Fields) -> None:
        self.name = name
        # What the agent lends to it. With the host's agent, that is what the first client asked for.
        self.lend_bytes: int = opened["lendBytes"]
        self._session = session
        self._slots = slots
        self._gpu_direct = gpu_direct
        self._id: int = opened["cache"]

    def put(self, key: str, value: Any, *, timeout: float | None = None) -> bool:
        """False, and no change, if the key is there."""
        try:
            return self.put_many([(key, value)], timeout=timeout)[0]
        except BatchError as error:
            raise error.failures[0] from None

    def get(self, key: str, *, timeout: float | None = None) -> bytes | None:
        """None for a miss."""
        try:
            return self.get_bytes([key], timeout=timeout)[0]
        except BatchError as error:
            raise error.failures[0] from None

    def put_many(self, items: Items, *, timeout: float | None = None) -> list[bool]:
        """For each item, in order, whether it is new."""
        keys, values = _split(items)
        return self._move("cache.put", keys, Spans.of_values(values, is_written=False), timeout)

    def get_many(self, items: Items, *, timeout: float | None = None) -> list[int | None]:
        """Reads each value into its buffer. Gives its length, or None for a miss, which may have changed the buffer."""
        keys, buffers = _split(items)
        return self._move("cache.get", keys, Spans.of_values(buffers, is_written=True), timeout)

    def get_bytes(self, keys: Iterable[str], *, timeout: float | None = None) -> list[bytes | None]:
        """For values whose sizes are not known. It costs a lookup more than `get_many` does."""
        deadline = Deadline(timeout)
        keys = _keys_of(keys)
        found = self.sizes(keys, timeout=timeout)
        values: list[bytes | None] = [None if size is None else _new_bytes(None, size) for size in found]
        rooms = {index: memoryview(value) for index, value in enumerate(values) if value}
        addresses, sizes = array("Q", map(address_of, rooms.values())), array("Q", map(len, rooms.values()))
        spans = Spans.of_arrays(addresses, sizes, None, is_host=True)
        try:
            lengths = self._move("cache.get", [keys[index] for index in rooms], spans, deadline.seconds_left())
        except BatchError as error:
            if any(failure.code != "OUT_OF_RANGE" for failure in error.failures.values()):
                raise next(iter(error.failures.values())) from None
            lengths = error.results
        # A value of another size has been put since, so there was a moment with none.
        for (index, room), length in zip(rooms.items(), lengths, strict=True):
            if length != len(room):
                values[index] = None
        return values

    def put_pages(
        self,
        keys: Iterable[str],
        memory: Any,
        *,
        page_size: int,
        pages: Iterable[int],
        offsets: Iterable[int] = (0,),
        timeout: float | None = None,
    ) -> list[bool]:
        """Value i is page `pages[i]` at each of the offsets, joined: one offset for each layer's K and V."""
        spans = Spans.of_pages(memory, page_size, pages, offsets, is_written=False)
        return self._move("cache.put", keys, spans, timeout)

    def get_pages(
        self,
        keys: Iterable[str],
        memory: Any,
        *,
        page_size: int,
        pages: Iterable[int],
        offsets: Iterable[int] = (0,),
        timeout: float | None = None,
    ) -> list[bool]:
        """For each key, whether it was a hit. A value that is not as large as its pages is an error."""
        spans = Spans.of_pages(memory, page_size, pages, offsets, is_written=True)
        lengths = self._run("cache.get", keys, spans, timeout)
        for index, length in enumerate(lengths):
            if length is not None and length != spans.sizes[index]:
                message = f"the value has {length} bytes, and the room for it {spans.sizes[index]}"
                spans.failures[index] = FarlaneError("OUT_OF_RANGE", message)
        return _unless_failed(spans, [length is not None for length in lengths])

    def put_pointers(
        self,
        keys: Iterable[str],
        addresses: Iterable[int],
        lengths: Iterable[int],
        counts: Iterable[int] | None = None,
        *,
        timeout: float | None = None,
    ) -> list[bool]:
        """Value i is the next `counts[i]` pieces, by default one. It needs no object for each piece."""
        return self._move("cache.put", keys, Spans.of_pointers(addresses, lengths, counts), timeout)

    def get_pointers(
        self,
        keys: Iterable[str],
        addresses: Iterable[int],
        lengths: Iterable[int],
        counts: Iterable[int] | None = None,
        *,
        timeout: float | None = None,
    ) -> list[int | None]:
        return self._move("cache.get", keys, Spans.of_pointers(addresses, lengths, counts), timeout)

    def sizes(self, keys: Iterable[str], *, timeout: float | None = None) -> list[int | None]:
        """For each key its value's length, or None. Like `has` and `prefix_length`, it counts as a use of each."""
        sizes: list[int | None] = self._ask("cache.sizes", timeout, keys=_keys_of(keys))["results"]
        return sizes

    def has(self, keys: Iterable[str], *, timeout: float | None = None) -> list[bool]:
        return [size is not None for size in self.sizes(keys, timeout=timeout)]

    def prefix_length(self, keys: Iterable[str], *, timeout: float | None = None) -> int:
        """How many of the first keys are all there."""
        sizes = self.sizes(keys, timeout=timeout)
        return sizes.index(None) if None in sizes else len(sizes)

    def remove(self, keys: Iterable[str], *, timeout: float | None = None) -> list[bool]:
        """For each key, whether it was there. It raises, and names the holder, unless it has reached all of them."""
        found: list[bool] = self._ask("cache.remove", timeout, keys=_keys_of(keys))["results"]
        return found

    def clear(self, *, timeout: float | None = None) -> int:
        """Removes all values, and gives how many the holders had. It raises as `remove` does."""
        return int(self._ask("cache.clear", timeout)["count"])

    def stats(self, *, timeout: float | None = None) -> dict[str, Any]:
        stats = self._ask("cache.stats", timeout)
        return {**stats, "holders": [snake_cased(holder) for holder in stats["holders"]]}

    def close(self, *, hand_over: bool = True, timeout: float | None = None) -> None:
        """An agent of this process's own first hands on what it holds for this cache, or else drops it."""
        if not isinstance(hand_over, bool):
            raise invalid(f"hand_over must be True or False, not {hand_over!r:.80}")
        self._session.release(self._id, Deadline(timeout), handOver=hand_over)

    def __enter__(self) -> Cache:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _ask(self, op: str, timeout: float | None, **fields: Any) -> Fields:
        return self._session.ask({"op": op, "cache": self._id, **fields}, Deadline(timeout)).fields

    def _run(self, op: str, keys: Iterable[str], spans: Spans, timeout: float | None) -> list[Any]:
        def request_for(indexes: Sequence[int]) -> Fields:
            is_run = isinstance(indexes, range)
            some = listed[indexes[0] : indexes[-1] + 1] if is_run else [listed[index] for index in indexes]
            return {"op": op, "cache": self._id, "keys": some}

        try:
            listed = _keys_of(keys)
            if len(listed) != len(spans.counts):
                raise invalid(f"there are {len(listed)} keys and {len(spans.counts)} values; they must match")
            if set(map(type, listed)) != {str}:
                for index, key in enumerate(listed):
                    if not isinstance(key, str):
                        spans.failures[index] = invalid(f"a key must be a string, not {kind_of(key)}")
            route = Route(request_for, op == "cache.get", _MAX_VALUE_BYTES)
            return Move(self._session, self._slots, spans, route, Deadline(timeout)).run(self._gpu_direct)
        finally:
            spans.release()

    def _move(self, op: str, keys: Iterable[str], spans: Spans, timeout: float | None) -> list[Any]:
        return _unless_failed(spans, self._run(op, keys, spans, timeout))


def _unless_failed(spans: Spans, results: list[Any]) -> list[Any]:
    if spans.failures:
        raise BatchError(spans.failures, results)
    return results
