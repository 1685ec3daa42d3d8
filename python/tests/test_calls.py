import os
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import farlane
from support import MIB, raises


def test_a_value_comes_back(cache):
    assert cache.put("key", b"value") is True
    assert cache.put("key", b"other") is False
    assert cache.get("key") == b"value"
    assert cache.get("missing") is None


def test_lookups_and_removals(cache):
    cache.put_many({"a": b"1", "empty": b"", "ключ 🔑": b"333"})
    keys = ["a", "empty", "missing", "ключ 🔑"]
    assert cache.get_bytes(iter(keys)) == [b"1", b"", None, b"333"]
    assert cache.sizes(keys) == [1, 0, None, 3]
    assert cache.has(keys) == [True, True, False, True]
    assert cache.prefix_length(keys) == 2
    assert [holder["keys"] for holder in cache.stats()["holders"]] == [3]
    assert cache.remove(["a", "missing"]) == [True, False]
    assert cache.clear() == 2


def test_empty_batches(cache):
    assert cache.put_many({}) == cache.get_many([]) == cache.get_bytes([]) == cache.has([]) == cache.remove([]) == []


def test_the_node_describes_its_cluster(node, holder, cache):
    assert node.metadata == holder.metadata
    assert [member["address"] for member in node.members()] == [holder.address]
    assert node.members({"role": "none"}) == []
    assert "# TYPE farlane_" in node.metrics()


def test_the_cluster_comes_from_the_same_variable_as_for_the_command(holder, monkeypatch):
    monkeypatch.setenv("FARLANE_METADATA", holder.metadata)
    with farlane.connect() as joined, farlane.connect(metadata=False) as alone:
        assert (joined.metadata, alone.metadata) == (holder.metadata, None)


@pytest.mark.parametrize("hand_over", [True, False])
def test_a_cache_that_lends_hands_its_values_on_or_drops_them(node, cache, hand_over):
    keys = [str(index) for index in range(64)]
    lender = node.cache(lend_bytes=256 * MIB)
    lender.put_many(dict.fromkeys(keys, b"value"))
    lender.close(hand_over=hand_over)
    assert all(cache.has(keys)) == hand_over


@pytest.mark.parametrize("is_shared", [True, False])
def test_pages_and_pointers(node, cache, is_shared):
    memory = numpy.frombuffer(node.allocate(8192) if is_shared else bytearray(8192), numpy.uint8).reshape(2, 8, 512)
    memory[:, :4] = numpy.random.default_rng(1).integers(0, 256, (2, 4, 512))
    layout = {"page_size": 512, "offsets": [0, 4096]}
    assert cache.put_pages(["a", "b"], memory, pages=numpy.array([3, 1]), **layout) == [True, True]
    assert cache.get("a") == memory[:, 3].tobytes()
    assert cache.get_pages(["b", "c"], memory, pages=[5, 6], **layout) == [True, False]
    assert (memory[:, 5] == memory[:, 1]).all()
    with raises("OUT_OF_RANGE") as caught:
        cache.get_pages(["a", "b"], memory, pages=[8, 7], **layout)
    assert caught.value.results == [None, True]

    base = memory.ctypes.data
    assert cache.put_pointers(["d", "e", "f"], [base, base + 9, base + 1], [2, 3, 4], [2, 0, 1]) == [True] * 3
    assert cache.get_pointers(["d", "e"], [base + 2048, 0], [512, 0]) == [5, 0]
    assert memory[0, 4, :5].tolist() == memory[0, 0, [0, 1, 9, 10, 11]].tolist()


def test_a_bad_item_fails_alone(cache):
    items = [("a", b"1"), ("b", "text"), (7, b"3"), ("k" * 100_000, b"4"), ("e", b"5")]
    with pytest.raises(farlane.BatchError) as caught:
        cache.put_many(items)
    assert list(caught.value.failures) == [1, 2, 3]
    assert caught.value.results == [True, None, None, None, True]
    assert cache.get_bytes(["a", "b", "e"]) == [b"1", None, b"5"]


def test_errors_keep_their_code_and_hint_through_pickle(cache):
    with raises("LIMIT_EXCEEDED") as from_agent:
        cache.put("large", numpy.zeros(257 * MIB, numpy.uint8))
    with pytest.raises(farlane.BatchError) as of_batch:
        cache.put_many({"a": b"1", "b": "text"})
    for error in (from_agent.value, of_batch.value):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), copy.code, copy.hint, str(copy)) == (type(error), error.code, error.hint, str(error))
        assert error.hint in str(copy)
    assert (copy.results, copy.failures[1].code) == ([True, None], "INVALID_ARGUMENT")


BAD_CALLS = {
    "one key for a list": lambda node, cache: cache.has("key"),
    "keys of bytes": lambda node, cache: cache.has([b"key"]),
    "keys of numbers": lambda node, cache: cache.remove([1]),
    "keys with no values": lambda node, cache: cache.put_many(["key"]),
    "too few addresses": lambda node, cache: cache.put_pointers(["a", "b"], [4096], [1]),
    "the address 0": lambda node, cache: cache.put_pointers(["a"], [0], [1]),
    "too large an address": lambda node, cache: cache.put("a", farlane.Pointer(2**64, 1)),
    "a negative page": lambda node, cache: cache.put_pages(["a"], b"ab", page_size=1, pages=[-1]),
    "a negative timeout": lambda node, cache: cache.has([], timeout=-1),
    "a timeout of NaN": lambda node, cache: cache.has([], timeout=float("nan")),
    "a size of 0": lambda node, cache: node.allocate(0),
    "a fraction of a byte": lambda node, cache: node.cache(lend_bytes=0.5),
    "no name": lambda node, cache: node.cache(None),
    "labels that are no dict": lambda node, cache: node.members("role"),
    "a file that is none": lambda node, cache: node.map(None),
    "an unknown option": lambda node, cache: farlane.connect(lisen=":0"),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_is_refused(node, cache, name):
    with raises("INVALID_ARGUMENT"):
        BAD_CALLS[name](node, cache)


@pytest.mark.parametrize("timeout", [10**7, 1e30, float("inf"), numpy.float32(30)])
def test_any_long_timeout_works(node, cache, timeout):
    assert cache.put("key", node.allocate(1, timeout=timeout), timeout=timeout)


def test_the_default_timeout_of_sockets_does_not_apply(holder):
    socket.setdefaulttimeout(1e-6)
    try:
        with farlane.connect(metadata=holder.metadata) as node:
            assert node.cache().put("default timeout", b"1")
    finally:
        socket.setdefaulttimeout(None)


def test_a_closed_cache_refuses_calls(node):
    with node.cache() as cache:
        pass
    cache.close()
    with raises("CLOSED"):
        cache.put("key", b"1")


def test_many_threads_share_a_cache(node, cache):
    def work(thread):
        room = node.allocate(70_000) if thread % 2 else bytearray(70_000)
        for turn in range(20):
            key, value = f"{thread}/{turn}", os.urandom(1 + 3000 * turn + thread)
            assert cache.put(key, value)
            assert cache.get_many({key: room}) == [len(value)]
            assert room[: len(value)] == value

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
