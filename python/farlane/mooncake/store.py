"""Mooncake's store, with its names for calls and arguments, over a Farlane cache."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._agent.deadline import Deadline
from .._cache import Cache
from .._cuda.ranges import is_gpu_memory
from .._errors import BatchError, FarlaneError, invalid
from .._memory.spans import Spans, address_of, numbers_of
from .client import Attachment, Client, settings_of
from .codes import OBJECT_NOT_FOUND, code_of, report
from .replicate_config import ReplicateConfig, replicas_of

Config = ReplicateConfig | None
_Pieces = tuple["array[int]", "array[int]", "list[int] | None"]

_HEALTHY, _NOT_SET_UP, _MASTER_UNREACHABLE = 0, 1, 2
_HEALTH_TIMEOUT_SECONDS = 3


class BufferHandle(bytearray):
    """A value that has been read."""

    def ptr(self) -> int:
        return address_of(memoryview(self)) if self else 0

    def size(self) -> int:
        return len(self)


def _pieces_of(keys: Sequence[str], pointers: Sequence[Any], sizes: Sequence[Any], is_nested: bool) -> _Pieces:
    if not len(keys) == len(pointers) == len(sizes):
        raise invalid(f"there are {len(keys)} keys, {len(pointers)} pointers and {len(sizes)} sizes; they must match")
    if not is_nested:
        return numbers_of("pointers", pointers), numbers_of("sizes", sizes), None
    counts = list(map(len, pointers))
    if counts != list(map(len, sizes)):
        raise invalid("each key must have as many sizes as pointers")
    joined = itertools.chain.from_iterable
    return numbers_of("pointers", joined(pointers)), numbers_of("sizes", joined(sizes)), counts


def _checked_spans(client: Client, pieces: _Pieces, *, is_written: bool) -> Callable[[], Spans]:
    """Each try needs spans of its own, since they note its failures."""
    is_host = client.registered.check(pieces[0], pieces[1], is_written=is_written)
    return partial(Spans.of_arrays, *pieces, is_host=is_host)


def _stored(results: list[Any]) -> list[int]:
    """A key that was there already is no failure."""
    return [0] * len(results)


def _found(results: list[Any]) -> list[int]:
    return [OBJECT_NOT_FOUND if size is None else size for size in results] if None in results else results


def _empty_value() -> FarlaneError:
    return invalid("a value must not be empty, since `get` gives empty bytes for a miss")


def _sizes(client: Client, keys: Sequence[str]) -> list[int | None]:
    return client.run(lambda attached: attached.cache.sizes(keys))


def _read(cache: Cache, keys: Sequence[str]) -> list[BufferHandle | None]:
    values = [None if size is None else BufferHandle(size) for size in cache.sizes(keys)]
    rooms = {index: value for index, value in enumerate(values) if value}
    try:
        lengths = cache.get_many([(keys[index], room) for index, room in rooms.items()])
    except BatchError as error:
        report("reading values", error)
        lengths = error.results
    for (index, room), length in zip(rooms.items(), lengths, strict=True):
        if length != len(room):
            values[index] = None
    return values


class MooncakeDistributedStore:
    """Calls block, and can come from many threads. A failure is a negative code, and one line in the log."""

    def __init__(self) -> None:
        self._client: Client | None = None

    def setup(self, *arguments: Any, **named: Any) -> int:
        """It takes Mooncake's arguments, or one dict of them."""
        settings = settings_of(arguments, named)
        return self._begin("setup", lambda: Client.start(settings))

    def setup_dummy(self, mem_pool_size: int, local_buffer_size: int, server_address: str) -> int:
        """Joins a `farlane agent`, which maps the allocator's memory as it is used, whatever its size."""
        return self._begin("setup_dummy", lambda: Client.join(server_address))

    def close(self) -> int:
        client, self._client = self._client, None
        if client:
            self._close_client()
        return 0

    def get_hostname(self) -> str:
        return self._client.hostname if self._client else ""

    def health_check(self) -> int:
        if not (client := self._client):
            return _NOT_SET_UP

        def ask(attachment: Attachment) -> None:
            node = attachment.node
            (node.members if node.metadata else node.metrics)(timeout=_HEALTH_TIMEOUT_SECONDS)

        try:
            client.run(ask)
        except FarlaneError as error:
            report("health_check", error)
            return _MASTER_UNREACHABLE
        return _HEALTHY

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        return self._code("register_buffer", lambda client: client.register(buffer_ptr, size))

    def unregister_buffer(self, buffer_ptr: int) -> int:
        return self._code("unregister_buffer", lambda client: client.unregister(buffer_ptr))

    def put(self, key: str, value: Any, config: Config = None) -> int:
        return self._put_values("put", [key], [value], config)

    def put_parts(self, key: str, *parts: Any, config: Config = None) -> int:
        return self._put_values("put_parts", [key], [parts], config)

    def put_batch(self, keys: Sequence[str], values: Sequence[Any], config: Config = None) -> int:
        return self._put_values("put_batch", keys, values, config)

    def upsert(self, key: str, value: Any, config: Config = None) -> int:
        """A removal and then a put. In between the key is a miss."""
        return self._put_values("upsert", [key], [value], config, replaces=True)

    def put_from(self, key: str, buffer_ptr: int, size: int, config: Config = None) -> int:
        return self._put_pointers("put_from", [key], [buffer_ptr], [size], config)[0]

    def batch_put_from(
        self, keys: Sequence[str], buffer_ptrs: Sequence[int], sizes: Sequence[int], config: Config = None
    ) -> list[int]:
        return self._put_pointers("batch_put_from", keys, buffer_ptrs, sizes, config)

    def batch_put_from_multi_buffers(
        self,
        keys: Sequence[str],
        all_buffer_ptrs: Sequence[Sequence[int]],
        all_sizes: Sequence[Sequence[int]],
        config: Config = None,
    ) -> list[int]:
        return self._put_pointers("batch_put_from_multi_buffers", keys, all_buffer_ptrs, all_sizes, config, True)

    def get(self, key: str) -> bytes:
        """A miss is empty bytes."""
        return self.get_batch([key])[0]

    def get_batch(self, keys: Sequence[str]) -> list[bytes]:
        try:
            return [value or b"" for value in self._open().run(lambda attached: attached.cache.get_bytes(keys))]
        except FarlaneError as error:
            report("get", error)
            return [b""] * len(keys)

    def get_buffer(self, key: str) -> BufferHandle | None:
        return self.batch_get_buffer([key])[0]

    def batch_get_buffer(self, keys: Sequence[str]) -> list[BufferHandle | None]:
        try:
            return self._open().run(lambda attached: _read(attached.cache, keys))
        except FarlaneError as error:
            report("get_buffer", error)
            return [None] * len(keys)

    def get_into(self, key: str, buffer_ptr: int, size: int) -> int:
        return self._get_pointers("get_into", [key], [buffer_ptr], [size])[0]

    def batch_get_into(self, keys: Sequence[str], buffer_ptrs: Sequence[int], sizes: Sequence[int]) -> list[int]:
        return self._get_pointers("batch_get_into", keys, buffer_ptrs, sizes)

    def batch_get_into_multi_buffers(
        self,
        keys: Sequence[str],
        all_buffer_ptrs: Sequence[Sequence[int]],
        all_sizes: Sequence[Sequence[int]],
        prefer_alloc_in_same_node: bool = False,
    ) -> list[int]:
        return self._get_pointers("batch_get_into_multi_buffers", keys, all_buffer_ptrs, all_sizes, True)

    def get_into_ranges(
        self,
        buffer_ptrs: Sequence[int],
        all_keys: Sequence[Sequence[str]],
        all_dst_offsets: Sequence[Sequence[Sequence[int]]],
        all_src_offsets: Sequence[Sequence[Sequence[int]]],
        all_sizes: Sequence[Sequence[Sequence[int]]],
    ) -> list[list[list[int]]]:
        """By buffer, key and range. Each value is read whole, since only the whole of it can be checked."""
        lists = (all_keys, all_dst_offsets, all_src_offsets, all_sizes)
        try:
            client = self._open()
            if {*map(len, lists)} != {len(buffer_ptrs)} or any(
                len({*map(len, of)}) > 1 for of in zip(*lists, strict=True)
            ):
                raise invalid("each buffer must have a list of keys, and each key its offsets and sizes")
            keys = list(dict.fromkeys(itertools.chain.from_iterable(all_keys)))
            values = dict(zip(keys, client.run(lambda attached: _read(attached.cache, keys)), strict=True))
        except FarlaneError as error:
            code = report("get_into_ranges", error)
            return [[[code] * len(offsets) for offsets in by_key] for by_key in all_dst_offsets]
        return [
            [_copy_ranges(client, values[key], pointer, *ranges) for key, *ranges in zip(*of_buffer, strict=True)]
            for pointer, *of_buffer in zip(buffer_ptrs, *lists, strict=True)
        ]

    def is_exist(self, key: str) -> int:
        return self.batch_is_exist([key])[0]

    # Mooncake's store_kv_bench.py calls it by this name.
    isExist = is_exist

    def batch_is_exist(self, keys: Sequence[str]) -> list[int]:
        def flags(sizes: list[Any]) -> list[int]:
            return [0 if size is None else 1 for size in sizes]

        return self._codes("is_exist", keys, lambda client: _sizes(client, keys), flags)

    def get_size(self, key: str) -> int:
        return self._codes("get_size", [key], lambda client: _sizes(client, [key]), _found)[0]

    def remove(self, key: str, force: bool = False) -> int:
        """No lease protects a value, so `force` changes nothing."""
        return self.batch_remove([key])[0]

    def batch_remove(self, keys: Sequence[str], force: bool = False) -> list[int]:
        def codes(found: list[Any]) -> list[int]:
            return [0 if was_there else OBJECT_NOT_FOUND for was_there in found]

        return self._codes(
            "remove", keys, lambda client: client.run_once(lambda attached: attached.cache.remove(keys)), codes
        )

    def remove_all(self, force: bool = False) -> int:
        return self._code("remove_all", lambda client: client.run_once(lambda attached: attached.cache.clear()))

    def _begin(self, call: str, start: Callable[[], Client]) -> int:
        self.close()
        try:
            client = start()
        except FarlaneError as error:
            return report(call, error)
        # SGLang never calls `close`, and relies on the store's end.
        self._close_client = weakref.finalize(self, client.close)
        self._client = client
        return 0

    def _open(self) -> Client:
        if client := self._client:
            return client
        raise FarlaneError("CLOSED", "the store is not set up", "Call setup(), and check that it gives 0.")

    def _code(self, call: str, work: Callable[[Client], int | None]) -> int:
        try:
            return work(self._open()) or 0
        except FarlaneError as error:
            return report(call, error)

    def _codes(
        self,
        call: str,
        keys: Sequence[str],
        work: Callable[[Client], list[Any]],
        to_codes: Callable[[list[Any]], list[int]],
    ) -> list[int]:
        """Gives a code for each key, however many have failed."""
        try:
            return to_codes(work(self._open()))
        except BatchError as error:
            report(call, error if len(keys) > 1 else error.failures[0])
            codes = to_codes(error.results)
            for index, failure in error.failures.items():
                codes[index] = code_of(failure)
            return codes
        except FarlaneError as error:
            return [report(call, error)] * len(keys)

    def _put_values(
        self, call: str, keys: Sequence[str], values: Sequence[Any], config: Config, *, replaces: bool = False
    ) -> int:
        def put(client: Client) -> None:
            if not client.has_buffer:
                raise invalid("a store whose local_buffer_size is 0 puts only from pointers")
            if len(keys) != len(values):
                raise invalid(f"there are {len(keys)} keys and {len(values)} values; they must match")
            replicas = replicas_of(config)
            spans = Spans.of_values(values, is_written=False)
            try:
                if spans.failures:
                    raise next(iter(spans.failures.values()))
                if 0 in spans.sizes:
                    raise _empty_value()
                spans.wait_for_streams(Deadline(None))
                if replaces:
                    client.run(lambda attached: attached.cache.remove(keys))
                fresh = partial(Spans.of_arrays, spans.addresses, spans.lengths, spans.counts, is_host=spans.is_host)
                client.run(lambda attached: attached.cache_with(replicas)._move("cache.put", keys, fresh(), None))
            finally:
                spans.release()

        return self._code(call, put)

    def _put_pointers(
        self,
        call: str,
        keys: Sequence[str],
        pointers: Sequence[Any],
        sizes: Sequence[Any],
        config: Config,
        is_nested: bool = False,
    ) -> list[int]:
        def put(client: Client) -> list[Any]:
            replicas = replicas_of(config)
            addresses, lengths, counts = _pieces_of(keys, pointers, sizes, is_nested)
            if not all(map(any, sizes) if is_nested else lengths):
                raise _empty_value()
            spans = _checked_spans(client, (addresses, lengths, counts), is_written=False)
            return client.run(lambda attached: attached.cache_with(replicas)._move("cache.put", keys, spans(), None))

        return self._codes(call, keys, put, _stored)

    def _get_pointers(
        self, call: str, keys: Sequence[str], pointers: Sequence[Any], sizes: Sequence[Any], is_nested: bool = False
    ) -> list[int]:
        def get(client: Client) -> list[Any]:
            spans = _checked_spans(client, _pieces_of(keys, pointers, sizes, is_nested), is_written=True)
            return client.run(lambda attached: attached.cache._move("cache.get", keys, spans(), None))

        return self._codes(call, keys, get, _found)


def _copy_ranges(
    client: Client,
    value: BufferHandle | None,
    pointer: int,
    to_offsets: Sequence[int],
    from_offsets: Sequence[int],
    sizes: Sequence[int],
) -> list[int]:
    try:
        if not len(to_offsets) == len(from_offsets) == len(sizes):
            raise invalid("each range must have two offsets and a size")
        room_bytes = client.registered.size_at(pointer)
        client.registered.check([pointer], [room_bytes], is_written=True)
        ranges = [numbers_of("offsets and sizes", each) for each in (to_offsets, from_offsets, sizes)]
    except FarlaneError as error:
        return [report("get_into_ranges", error)] * len(to_offsets)
    if value is None:
        return [OBJECT_NOT_FOUND] * len(sizes)
    results = []
    fitting: list[tuple[int, int, int]] = []
    for to_offset, from_offset, size in zip(*ranges, strict=True):
        if to_offset + size > room_bytes or from_offset + size > len(value):
            message = f"{size} bytes do not fit from {from_offset} of {len(value)} to {to_offset} of {room_bytes}"
            results.append(report("get_into_ranges", FarlaneError("OUT_OF_RANGE", message)))
        else:
            fitting.append((pointer + to_offset, value.ptr() + from_offset, size))
            results.append(size)
    try:
        if is_gpu_memory(pointer, room_bytes):
            client.node._slots.copy(fitting)
        else:
            for each in fitting:
                ctypes.memmove(*each)
    except FarlaneError as error:
        return [report("get_into_ranges", error)] * len(sizes)
    return results
