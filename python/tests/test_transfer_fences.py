"""Unregistering is a fence, with initiators that run, are stopped, or are killed."""

import contextlib
import os
import signal

import pytest

from ends import other_ends
from support import MIB, stopped, wait_until

ONES = b"\1" * MIB
KINDS = ["heap", "managed"]


@pytest.fixture(scope="module", params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def ends(transport):
    with other_ends(3, transport=transport) as started:
        yield started


def begin_writing(initiator, target, kind):
    local, remote = initiator.allocate(kind, MIB, ONES), target.allocate(kind, MIB)
    initiator.begin("repeat", "write", target.name, local, remote)
    wait_until(lambda: target.read(remote, 1) == b"\1")
    return local, remote


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("part", [None, "python", "agent"])
def test_a_write_that_has_begun_never_reaches_an_address_that_is_registered_again(ends, transport, kind, part):
    initiator, target, _ = ends
    local, remote = begin_writing(initiator, target, kind)
    may_be_in_mid_copy = (transport, kind, part) == ("shm", "managed", "agent")
    with contextlib.ExitStack() as stop:
        if part:
            stop.enter_context(stopped(initiator.pid_of(part)))
        target.set_timeout(0.2 if may_be_in_mid_copy else 30)
        code = target.unregister_memory(remote)
        target.set_timeout(30)
        if code != 0 and may_be_in_mid_copy:
            assert target.register_memory(remote, MIB) == -7
            stop.close()
            code = target.unregister_memory(remote)
        assert code == 0
        target.write(remote, bytes(MIB))
        assert target.register_memory(remote, MIB) == 0
    assert initiator.result() == -1

    assert initiator.transfer_sync_write(target.name, local, remote, 1) == 0
    assert target.read(remote, MIB) == b"\1" + bytes(MIB - 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_that_waits_its_turn_never_reaches_an_address_that_is_registered_again(ends, kind):
    initiator, target, _ = ends
    local, remote, busy = initiator.allocate(kind, MIB, ONES), target.allocate(kind, 1), target.allocate("heap", MIB)
    # They take all the threads that the initiator has for this peer.
    long_batch = (target.name, [local] * 20_000, [busy] * 20_000, [MIB] * 20_000)
    before = [initiator.batch_transfer_async_write(*long_batch) for _ in range(4)]
    waiting = initiator.transfer_submit_write(target.name, local, remote, 1)
    assert (target.unregister_memory(remote), target.register_memory(remote, 1)) == (0, 0)
    assert initiator.transfer_check_status(waiting) == 0
    assert target.unregister_memory(busy) == 0
    assert initiator.get_batch_transfer_status(before) == initiator.get_batch_transfer_status([waiting]) == -1
    assert target.read(remote, 1) == b"\0"


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_gets_nothing_that_was_written_after_the_fence(ends, transport, kind):
    initiator, target, witness = ends
    local, remote = initiator.allocate(kind, MIB), target.allocate(kind, MIB, ONES)
    seen = witness.allocate("heap", 1)
    initiator.begin("repeat", "read", target.name, local, remote)
    wait_until(lambda: witness.transfer_sync_read(initiator.name, seen, local, 1) == 0 and any(witness.read(seen, 1)))
    with stopped(initiator.pid):
        assert target.unregister_memory(remote) == 0
        target.write(remote, b"\2" * MIB)
        assert target.register_memory(remote, MIB) == 0
    assert initiator.result() == -1
    # A reader on the same host copies by itself, and finds only after its copy that it must fail.
    if (transport, kind) != ("shm", "managed"):
        assert b"\2" not in initiator.read(local, MIB)


@pytest.mark.parametrize("kind", KINDS)
def test_a_later_call_reaches_an_address_that_is_registered_again(ends, kind):
    initiator, target, _ = ends
    local, remote = initiator.allocate(kind, 100), target.allocate(kind, 100)
    for length in (100, 50, 100):
        assert (target.unregister_memory(remote), target.register_memory(remote, length)) == (0, 0)
        initiator.write(local, bytes([length]))
        assert initiator.transfer_sync_write(target.name, local, remote, length) == 0
        assert target.read(remote, 1) == bytes([length])


@pytest.mark.parametrize("kind", KINDS)
def test_unregistering_waits_for_the_engines_own_batches_in_that_memory(ends, kind):
    initiator, target, _ = ends
    local, remote = initiator.allocate(kind, MIB + 2), target.allocate("heap", MIB, ONES)
    thirds = [local, local + 1, local + 1 + MIB]
    assert (initiator.unregister_memory(local), initiator.batch_register_memory(thirds, [1, MIB, 1])) == (0, 0)
    assert initiator.send_probe(target.name) == 0
    with stopped(target.pid):
        batch = initiator.batch_transfer_async_read(target.name, [thirds[1]] * 20, [remote] * 20, [MIB] * 20)
        assert initiator.batch_unregister_memory(thirds[::2]) == 0
        initiator.set_timeout(0.1)
        assert initiator.unregister_memory(thirds[1]) == -1
        initiator.set_timeout(30)
    assert initiator.unregister_memory(thirds[1]) == 0
    assert initiator.transfer_check_status(batch) == 1
    assert initiator.read(thirds[1], MIB) == ONES


def test_a_stopped_initiator_holds_up_no_other(ends):
    initiator, target, other = ends
    _, remote = begin_writing(initiator, target, "heap")
    content = os.urandom(8 * MIB)
    local, elsewhere = other.allocate("heap", 8 * MIB, content), target.allocate("heap", 8 * MIB)
    with stopped(initiator.agent_pid):
        assert other.transfer_sync_write(target.name, local, elsewhere, 8 * MIB) == 0
    assert target.read(elsewhere, 8 * MIB) == content
    assert target.unregister_memory(remote) == 0
    assert initiator.result() == -1


@pytest.mark.parametrize(("kind", "part"), [("heap", "agent"), ("managed", "python")])
def test_a_killed_initiator_leaves_the_target_working(ends, transport, kind, part):
    _, target, other = ends
    with other_ends(1, transport=transport) as [initiator]:
        _, remote = begin_writing(initiator, target, kind)
        os.kill(initiator.pid_of(part), signal.SIGKILL)
        assert target.unregister_memory(remote) == 0
        target.write(remote, bytes(MIB))
        if part == "agent":
            assert initiator.result() == -1
    assert target.register_memory(remote, MIB) == 0
    assert other.transfer_sync_write(target.name, other.allocate(kind, 1, b"\3"), remote, 1) == 0
    assert target.read(remote, MIB) == b"\3" + bytes(MIB - 1)
