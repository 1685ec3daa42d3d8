"""The codes are those that Mooncake's own module gives for the same calls."""

import ctypes
import mmap
import os
import random

import numpy
import pytest
from mooncake.store import BufferPool, MooncakeHostMemAllocator, ReplicateConfig, SoftPinAction

import farlane._memory.slots
from support import MIB

INVALID, MISSING, FULL, UNSUPPORTED = -600, -704, -200, -1012


def random_bytes(size, seed=1):
    return numpy.frombuffer(bytearray(random.Random(seed).randbytes(size)), numpy.uint8)


def config_with(**fields):
    config = ReplicateConfig()
    for name, value in fields.items():
        setattr(config, name, value)
    return config


def test_a_put_keeps_the_first_value_and_an_upsert_replaces_it(store):
    assert [store.put("a", b"first"), store.put("a", b"second"), store.get("a")] == [0, 0, b"first"]
    assert [store.upsert("a", b"the third"), store.get("a"), store.get_size("a")] == [0, b"the third", 9]
    assert [store.upsert("a", "text"), store.upsert("a", b""), store.get("a")] == [INVALID, INVALID, b"the third"]


def test_batches_and_parts(store):
    assert store.put_batch(["a", "b"], [b"one", bytearray(b"two")]) == 0
    assert store.put_parts("c", b"th", memoryview(b""), memoryview(b"ree"), config=ReplicateConfig()) == 0
    assert store.get_batch(["c", "none", "a"]) == [b"three", b"", b"one"]
    handle = store.get_buffer("b")
    assert (bytes(handle), ctypes.string_at(handle.ptr(), handle.size())) == (b"two", b"two")
    assert store.batch_remove(["a", "none"], force=True) == [0, MISSING]
    assert store.batch_is_exist(["a", "b"]) == [0, 1]
    assert [store.remove_all(), store.is_exist("b"), store.isExist("c")] == [2, 0, 0]


def test_a_miss_has_its_code_and_is_not_logged(store, caplog):
    room = numpy.zeros(8, numpy.uint8)
    assert (store.get("none"), store.get_buffer("none"), store.is_exist("none")) == (b"", None, 0)
    assert [store.get_size("none"), store.remove("none"), store.get_into("none", room.ctypes.data, 8)] == [MISSING] * 3
    assert caplog.messages == []


def test_empty_batches(store):
    assert store.batch_is_exist([]) == store.batch_get_buffer([]) == store.get_batch([]) == []
    assert store.batch_put_from([], [], []) == store.batch_get_into_multi_buffers([], [], []) == []


def test_a_key_that_fails_leaves_the_others_and_logs_one_line(store, caplog):
    store.put_batch(["long", "short"], [b"123456", b"12"])
    room = numpy.zeros(12, numpy.uint8)
    at = room.ctypes.data
    assert store.batch_get_into(["long", "none", "short"], [at, at + 4, at + 8], [4] * 3) == [INVALID, MISSING, 2]
    assert bytes(room[8:]) == b"12\0\0"
    [line] = caplog.messages
    assert line.startswith("Farlane: batch_get_into failed") and "6 bytes" in line and "\n" not in line


def test_a_value_that_can_never_fit_is_full(store):
    with mmap.mmap(-1, 257 * MIB) as large:
        assert store.put("large", large) == FULL


def test_bad_arguments_are_codes(store, caplog):
    value = random_bytes(8)
    at = value.ctypes.data
    calls = [
        lambda: [store.put("", b"x")],
        lambda: [store.put("a", b"")],
        lambda: [store.put("a", b"x", "a config")],
        lambda: [store.put("a", b"x", config_with(replica_num=0))],
        lambda: [store.put_batch(["a"], [])],
        lambda: [store.put_from("a", at, 0)],
        lambda: [store.put_from("a", at, -1)],
        lambda: [store.put_from("a", None, 8)],
        lambda: store.batch_put_from(["a"], [at, at], [4, 4]),
        lambda: store.batch_put_from_multi_buffers(["a"], [[at, at]], [[4]]),
        lambda: store.batch_put_from_multi_buffers(["a"], [[]], [[]]),
        lambda: store.batch_get_into(["a"], [at], []),
        lambda: [store.register_buffer(at, 0)],
        lambda: [store.unregister_buffer(at)],
    ]
    assert [call() for call in calls] == [[INVALID]] * len(calls)
    assert len(caplog.messages) == len(calls)
    assert store.is_exist("a") == 0


def test_registered_buffers_must_not_overlap(store):
    memory = random_bytes(64)
    at = memory.ctypes.data
    assert [store.register_buffer(at, 32), store.register_buffer(at + 32, 32)] == [0, 0]
    assert [store.register_buffer(at, 32), store.register_buffer(at + 8, 8)] == [INVALID, INVALID]
    assert [store.put_from("across", at + 16, 32), store.get("across")] == [0, bytes(memory[16:48])]
    assert [store.unregister_buffer(each) for each in (at, at + 32, at)] == [0, 0, INVALID]


@pytest.mark.parametrize("size", [64, MIB])
def test_memory_that_the_processor_cannot_reach_is_refused(store, caplog, size):
    """It begins in the middle of the range."""
    memory = mmap.mmap(-1, 4 * MIB)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("mprotect", ctypes.CDLL(None))
    )
    assert protect(start + 2 * MIB, 2 * MIB, 0) == 0
    assert [store.put("there", bytes(size)), store.register_buffer(start, 2 * MIB)] == [0, 0]
    for at in (start + 2 * MIB, start + 2 * MIB - size // 2, 0):
        assert store.put_from("new", at, size) == INVALID
        assert store.batch_get_into_multi_buffers(["there"], [[start, at]], [[1, size]]) == [INVALID]
    assert store.register_buffer(start + 2 * MIB, size) == INVALID
    assert len(caplog.messages) == 7 and all("no memory of the host or a GPU" in line for line in caplog.messages)
    assert store.unregister_buffer(start) == 0


def test_read_only_memory_is_put_but_never_written(store, tmp_path):
    content = os.urandom(MIB)
    (tmp_path / "file").write_bytes(content)
    memory = numpy.memmap(tmp_path / "file", mode="r")
    at = memory.ctypes.data
    assert [store.register_buffer(at, MIB), store.put_from("a", at, MIB), store.get("a")] == [0, 0, content]
    assert [store.get_into("a", at, MIB), store.unregister_buffer(at)] == [INVALID, 0]


def test_ranges_of_values(store):
    store.put_batch(["a", "b"], [b"0123456789", b"abcdef"])
    room = numpy.full(8, ord("_"), numpy.uint8)
    at = room.ctypes.data
    assert store.get_into_ranges([at], [["a"]], [[[0]]], [[[0]]], [[[1]]]) == [[[INVALID]]]
    store.register_buffer(at, 8)
    results = store.get_into_ranges(
        [at], [["a", "none", "b"]], [[[0, 7, 3], [2], [5]]], [[[8, 0, 9], [0], [1]]], [[[2, 2, 2], [1], [3]]]
    )
    assert (results, bytes(room)) == ([[[2, INVALID, INVALID], [MISSING], [3]]], b"89___bcd")
    assert store.get_into_ranges([at], [["a"]], [[[0, 1]]], [], []) == [[[INVALID, INVALID]]]
    store.unregister_buffer(at)


def test_promises_that_cannot_be_kept_are_refused_and_wishes_are_warned_of_once(store, caplog):
    for name in ("with_hard_pin", "nof_replica_num", "dfs_replica_num"):
        assert store.put("a", b"x", config_with(**{name: 1})) == UNSUPPORTED
        assert name in caplog.messages[-1]
    assert [store.put("a", b"x", config_with(soft_pin_ttl_ms=5)), store.is_exist("a")] == [INVALID, 0]
    caplog.clear()
    pinned = config_with(soft_pin_action=SoftPinAction.ENABLE, soft_pin_ttl_ms=5)
    assert [store.put("a", b"x", pinned), store.put("b", b"x", pinned)] == [0, 0]
    assert ["soft_pin_action has no effect" in line for line in caplog.messages] == [True]
    with pytest.raises(TypeError, match="replica_num"):
        pinned.replica_num = -1
    with pytest.raises(AttributeError):
        pinned.replicas = 2


def test_the_allocators_memory_takes_no_slot(store, monkeypatch):
    monkeypatch.delattr(farlane._memory.slots.Slots, "take")
    value = random_bytes(MIB)
    at = MooncakeHostMemAllocator().alloc(MIB)
    ctypes.memmove(at, value.ctypes.data, MIB)
    assert store.put_from("a", at, MIB) == 0
    assert [MooncakeHostMemAllocator().free(at) for _ in range(2)] == [0, -1]
    with BufferPool(store, max_bytes=MIB).acquire(MIB) as lease:
        assert store.get_into("a", lease.ptr, lease.size) == MIB
        assert ctypes.string_at(lease.ptr, MIB) == bytes(value)


def test_a_pool_keeps_to_its_limits(store):
    pool = BufferPool(store, max_bytes=100, max_regions=2)
    first = pool.acquire(60)
    with pytest.raises(RuntimeError, match="exhausted"):
        pool.acquire(41, block=False)
    with pytest.raises(RuntimeError, match="never fit"):
        pool.acquire(101)
    with pool.acquire(1), pytest.raises(RuntimeError, match="exhausted"):
        pool.acquire(1, timeout=0.01)
    with pytest.raises(RuntimeError, match="has leases"):
        pool.close()
    first.release()
    pool.close()
    with pytest.raises(RuntimeError, match="closed"):
        pool.acquire(1)


def test_memory_that_is_known_to_be_the_hosts_needs_no_search_for_a_driver(store, monkeypatch):
    room = numpy.zeros(8, "u1")
    assert store.register_buffer(room.ctypes.data, 8) == 0
    monkeypatch.delattr("farlane._cuda.ranges.loaded_driver")
    assert [store.put("bytes", b"abcd"), store.get_into("bytes", room.ctypes.data + 4, 4)] == [0, 4]
    assert [store.put_from("room", room.ctypes.data, 8), store.get("room")] == [0, b"\0\0\0\0abcd"]
    assert store.unregister_buffer(room.ctypes.data) == 0
