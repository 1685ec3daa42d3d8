import ctypes
import itertools
import os
import random
import sys
import threading
import time
from array import array

import numpy
import pytest

import farlane
from farlane._memory.slots import copy_pieces
from support import LIMIT_SECONDS, MIB, raises, shared_files, stopped, wait_until


def random_bytes(count):
    return numpy.random.default_rng(count).bytes(count)


def test_shared_memory_moves_through_no_slot(holder, cache, tmp_path):
    value = random_bytes(MIB)
    (tmp_path / "file").write_bytes(bytes(65536) + value + bytes(MIB))
    with farlane.connect(metadata=holder.metadata) as node, node.cache() as cache:
        allocated, mapped = node.allocate(2 * MIB), node.map(tmp_path / "file", offset=65536)
        allocated[:MIB] = value
        before = shared_files()
        for key, buffer in (("allocated", allocated), ("mapped", mapped)):
            halves = numpy.frombuffer(buffer, numpy.uint8).reshape(2, MIB)
            assert cache.put(key, halves[0])
            assert cache.get_many({key: halves[1]}) == [MIB]
            assert buffer[MIB:] == value
        assert shared_files() <= before
        assert (tmp_path / "file").read_bytes()[-MIB:] == value
        # Other memory does need one.
        cache.put("copied", value)
        assert shared_files() - before


def test_a_file_that_cannot_be_mapped_is_refused(node, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "short").write_bytes(bytes(100))
    for name, options in [
        ("missing", {}),
        ("empty", {}),
        (".", {}),
        ("short", {"byte_length": 101}),
        ("short", {"offset": 1}),
    ]:
        with raises("INVALID_ARGUMENT"):
            node.map(tmp_path / name, **options)
    with open(tmp_path / "short", "r+b") as file:
        assert len(node.map(file.fileno())) == len(file.read())
    with raises("LIMIT_EXCEEDED"):
        node.allocate(2**60)


@pytest.mark.parametrize("seed", range(4))
def test_mixed_batches_fill_their_rooms_and_nothing_else(node, cache, seed):
    """The slots are full of other values by then, so a byte too many would show."""
    chance = random.Random(seed)
    arenas = [memoryview(each) for each in (node.allocate(48 * MIB), node.allocate(48 * MIB), bytearray(48 * MIB))]
    ends = [0, 0, 0]

    def pieces_of(byte_length):
        cuts = sorted(chance.randint(0, byte_length) for _ in range(chance.choice([0, 0, 1, 3])))
        pieces = []
        for start, end in itertools.pairwise([0, *cuts, byte_length]):
            which = chance.randrange(3)
            pieces.append(arenas[which][ends[which] + 1 : ends[which] + 1 + end - start])
            ends[which] += 1 + end - start
        return pieces

    values = [chance.randbytes(chance.choice([0, 1, 100, 5000, 70_000, 600_000])) for _ in range(80)]
    sources = [pieces_of(len(value)) for value in values]
    for value, pieces in zip(values, sources, strict=True):
        for piece in pieces:
            piece[:], value = value[: len(piece)], value[len(piece) :]
    assert all(cache.put_many((str(index), pieces) for index, pieces in enumerate(sources)))

    indexes = chance.sample(range(90), 90)
    wanted = [values[index] if index < 80 else None for index in indexes]
    rooms = [pieces_of(len(value or b"") + chance.choice([0, 0, 1, 9000])) for value in wanted]
    lengths = cache.get_many(zip(map(str, indexes), rooms, strict=True))
    assert lengths == [None if value is None else len(value) for value in wanted]
    for value, pieces in zip(wanted, rooms, strict=True):
        got = b"".join(pieces)
        assert got == (value or b"").ljust(len(got), b"\0")


def test_a_room_that_is_too_short_gets_nothing_of_a_slot(cache):
    cache.put_many({"long": b"x" * 100, "short": b"y"})
    rooms = {"long": bytearray(99), "short": bytearray(3)}
    with raises("OUT_OF_RANGE") as caught:
        cache.get_many(rooms)
    assert caught.value.results == [None, 1]
    assert rooms == {"long": bytes(99), "short": b"y\0\0"}


def test_values_larger_than_a_slot(cache):
    values = {str(size): random_bytes(size) for size in (4 * MIB, 4 * MIB + 1, 3, 40 * MIB + 5)}
    assert all(cache.put_many(values))
    assert cache.get_bytes(values) == list(values.values())


def test_a_value_beyond_the_limit_is_refused_before_any_copy(cache):
    with raises("LIMIT_EXCEEDED"):
        cache.put("key", numpy.empty(2**31 + 1, numpy.uint8))


def test_a_batch_whose_requests_and_replies_overfill_the_socket(cache):
    count, size = 200_000, 24
    source, room = numpy.frombuffer(random_bytes(count * size), numpy.uint8), numpy.zeros(count * size, numpy.uint8)
    keys = [str(index) for index in range(count)]
    options = {"page_size": size, "pages": range(count), "timeout": LIMIT_SECONDS}
    assert all(cache.put_pages(keys, source, **options))
    assert all(cache.get_pages(keys, room, **options))
    assert (room == source).all()


def test_the_agent_lets_go_of_a_buffer_that_is_closed_or_collected(node, cache):
    before = shared_files(node.agent_pid)
    closed, collected = node.allocate(MIB), numpy.frombuffer(node.allocate(MIB))
    closed[:4] = b"kept"
    cache.put_many({"closed": closed, "collected": collected})
    ours = (shared_files(node.agent_pid) - before) & shared_files()
    assert len(ours) == 2
    closed.close()
    del collected
    wait_until(lambda: not ours & shared_files(node.agent_pid))
    assert cache.put("again", memoryview(closed)[:4])
    assert cache.get("again") == b"kept"


def test_no_buffer_is_forgotten_while_the_agent_is_busy(node):
    before = shared_files()
    buffers = [node.allocate(1) for _ in range(400)]
    ours = shared_files() - before
    with stopped(node.agent_pid):
        buffers.clear()
    wait_until(lambda: node.members() and not ours & shared_files(node.agent_pid))


def test_a_new_buffer_at_an_old_address_is_not_taken_for_the_old(node, cache):
    addresses = set()
    for turn in range(50):
        buffer = node.allocate(MIB)
        addresses.add(buffer.address)
        buffer[0] = turn
        cache.put(str(turn), memoryview(buffer)[:1])
        del buffer
    assert len(addresses) < 50
    assert b"".join(cache.get_bytes(map(str, range(50)))) == bytes(range(50))


@pytest.fixture
def switch_interval():
    before = sys.getswitchinterval()
    yield sys.setswitchinterval
    sys.setswitchinterval(before)


@pytest.mark.parametrize("piece_bytes", [4096, 4 * MIB])
def test_a_copy_releases_the_gil(switch_interval, piece_bytes):
    slot, source = farlane.Buffer._allocate(4 * MIB), numpy.ones(4 * MIB, numpy.uint8)
    addresses = array("Q", range(source.ctypes.data, source.ctypes.data + 4 * MIB, piece_bytes))
    go, ran = threading.Event(), []
    # From here on no thread gets the GIL unless another gives it up.
    switch_interval(1000)
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    thread.start()
    go.set()
    for _ in range(5000):
        if not ran:
            copy_pieces(slot, 0, addresses, array("Q", [piece_bytes]) * len(addresses), into_slot=True)
    assert ran
    thread.join()


@pytest.mark.parametrize(("size", "expected"), [(4096, range(1)), (32768, range(1, 32))])
def test_beside_a_busy_thread_a_call_does_not_wait_once_for_each_value(cache, monkeypatch, size, expected):
    """A real thread takes the GIL only as the scheduler lets it, so here each single copy waits as long as for one."""
    memmove, waits = ctypes.memmove, []

    def contended_memmove(*arguments):
        memmove(*arguments)
        waits.append(time.sleep(sys.getswitchinterval()))

    monkeypatch.setattr(ctypes, "memmove", contended_memmove)
    monkeypatch.setattr("farlane._memory.slots._contended_until", 0)
    values = {str(index): os.urandom(size) for index in range(512)}
    assert all(cache.put_many(values))
    assert cache.get_bytes(values) == list(values.values())
    assert len(waits) in expected
