"""Transfers to a target that is stopped, killed, restarted or busy."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from ends import End, OtherEnd
from support import MIB, UNMAPS_SOON, shared_files, state_of, stopped, wait_until

SIZE = 3 * MIB
# Memory that the agent has too needs nothing of the target's Python.
STOPS = [("heap", "heap", "python"), ("heap", "heap", "agent"), ("managed", "heap", "agent")]
STOPS_OVER_TCP = [("heap", "managed", "agent"), ("managed", "managed", "agent")]
CASES = [("shm", *each) for each in STOPS] + [("tcp", *each) for each in STOPS + STOPS_OVER_TCP]


@pytest.fixture(scope="module")
def ours():
    return End()


@pytest.fixture(scope="module")
def targets():
    with OtherEnd(transport="shm", env=UNMAPS_SOON) as shm, OtherEnd(transport="tcp") as tcp:
        yield {"shm": shm, "tcp": tcp}


def in_vain(end, call, *arguments):
    end.set_timeout(0.1)
    try:
        assert call(*arguments) == -1
    finally:
        end.set_timeout(30)


@pytest.mark.parametrize(("transport", "here", "there", "part"), CASES)
def test_a_write_that_timed_out_never_lands_after_a_later_one(ours, targets, transport, here, there, part):
    target = targets[transport]
    local, remote = ours.allocate(here, SIZE), target.allocate(there, SIZE)
    later = ours.allocate(here, 1, b"\2")
    assert ours.transfer_sync_write(target.name, local, remote, SIZE) == 0
    ours.write(local, b"\1" * SIZE)
    # The later write is small enough to travel in its request, and so could overtake the first.
    ends = [remote + offset - 1 for offset in (MIB, 2 * MIB, SIZE)]
    with stopped(target.pid_of(part)):
        in_vain(ours, ours.transfer_sync_write, target.name, local, remote, SIZE)
        ours.write(local, b"\3" * SIZE)
        batch = ours.batch_transfer_async_write(target.name, [later] * 3, ends, [1] * 3)
        # Meanwhile it is sent, so that the target finds both when it wakes.
        in_vain(ours, ours.transfer_sync_read, target.name, local, remote, 1)
    assert ours.get_batch_transfer_status([batch]) == 0
    # What is left of the first write gets the time of another transfer to land, and the fence waits for its copy.
    assert ours.transfer_sync_write(target.name, local, target.allocate(there, SIZE), SIZE) == 0
    assert target.unregister_memory(remote) == 0
    landed = target.read(remote, SIZE)
    assert landed[MIB - 1 :: MIB] == b"\2\2\2"
    assert b"\3" not in landed


@pytest.mark.parametrize(("transport", "here", "there", "part"), CASES)
def test_a_read_that_timed_out_leaves_its_memory_alone(ours, targets, transport, here, there, part):
    target = targets[transport]
    local, remote = ours.allocate(here, SIZE), target.allocate(there, SIZE, b"\1" * SIZE)
    other, twos = ours.allocate(here, SIZE), target.allocate(there, SIZE, b"\2" * SIZE)
    assert ours.transfer_sync_read(target.name, local, remote, SIZE) == 0
    with stopped(target.pid_of(part)):
        in_vain(ours, ours.transfer_sync_read, target.name, local, remote, SIZE)
        ours.write(local, bytes(SIZE))
    assert ours.transfer_sync_read(target.name, other, twos, SIZE) == 0
    assert (ours.read(local, SIZE), ours.read(other, SIZE)) == (bytes(SIZE), b"\2" * SIZE)


def test_a_target_lets_go_of_the_slots_of_calls_that_failed(ours, targets):
    target = targets["shm"]
    local, remote = ours.allocate("heap", SIZE), target.allocate("heap", SIZE)
    assert ours.transfer_sync_write(target.name, local, remote, SIZE) == 0
    mapped = shared_files() & shared_files(target.agent_pid)
    with stopped(target.pid):
        in_vain(ours, ours.transfer_sync_write, target.name, local, remote, SIZE)
    gc.collect()
    freed = mapped - shared_files()
    assert freed

    def has_let_go():
        assert ours.transfer_sync_write(target.name, local, remote, 100_000) == 0
        return not freed & shared_files(target.agent_pid)

    wait_until(has_let_go)


@pytest.mark.parametrize("part", ["python", "agent"])
def test_a_stopped_target_holds_up_no_other(ours, targets, part):
    stuck, well = targets.values()
    content = os.urandom(SIZE)
    local = ours.allocate("heap", SIZE, content)
    at_stuck, at_well = stuck.allocate("heap", SIZE), well.allocate("heap", SIZE)
    assert ours.send_probe(stuck.name) == 0
    with stopped(stuck.pid_of(part)):
        waiting = [ours.transfer_submit_write(stuck.name, local, at_stuck, SIZE) for _ in range(20)]
        assert ours.transfer_sync_write(well.name, local, at_well, SIZE) == 0
        assert ours.get_batch_transfer_status([ours.transfer_submit_write(well.name, local, at_well, SIZE)]) == 0
        assert {ours.transfer_check_status(batch) for batch in waiting} == {0}
    assert ours.get_batch_transfer_status(waiting) == 0
    assert stuck.read(at_stuck, SIZE) == well.read(at_well, SIZE) == content


def test_managed_buffers_are_reached_while_their_python_is_stopped(targets, monkeypatch, caplog):
    monkeypatch.setenv("MC_TRANSFER_TIMEOUT", "0.1")
    hasty, target = End(), targets["tcp"]
    local, managed, heap = hasty.allocate("heap", 2, b"ab"), target.allocate("managed", 2), target.allocate("heap", 2)
    with stopped(target.pid):
        assert hasty.transfer_sync_write(target.name, local, heap, 2) == -1
        assert "(TIMEOUT)" in caplog.text
        hasty.set_timeout(30)
        assert hasty.transfer_sync_write(target.name, local, managed, 2) == 0
    assert target.read(managed, 2) == b"ab"


@pytest.mark.parametrize(("transport", "kind", "part"), [("shm", "heap", "python"), ("tcp", "managed", "agent")])
def test_a_killed_target_fails_the_call_and_is_reached_again_after_a_restart(ours, transport, kind, part):
    with ThreadPoolExecutor(1) as threads, OtherEnd(transport=transport) as target:
        local, old = ours.allocate(kind, MIB, b"\1" * MIB), target.allocate(kind, MIB)
        writing = threads.submit(ours.repeat, "write", target.name, local, old)
        wait_until(lambda: any(target.read(old, 1)))
        os.kill(target.pid_of(part), signal.SIGKILL)
        assert writing.result() == -1
        wait_until(lambda: state_of(target.agent_pid) in (None, "Z"))
        assert ours.transfer_sync_write(target.name, local, old, 1) == -1

        with OtherEnd(target.name, transport=transport) as restarted:
            assert restarted.name == target.name
            assert ours.transfer_sync_write(target.name, local, old, 1) == -1
            new = restarted.allocate(kind, MIB)
            assert ours.transfer_sync_write(target.name, local, new, MIB) == 0
            assert restarted.read(new, MIB) == b"\1" * MIB


def test_a_call_does_not_go_on_in_a_target_that_has_restarted():
    # Both runs of the target are engines of this process, so that they can register the same address.
    first = End()
    name, _ = first.describe()
    remote, memory = first.allocate("heap", MIB), first._kept[0]
    with OtherEnd() as initiator:
        initiator.begin("repeat", "write", name, initiator.allocate("heap", MIB, b"\1" * MIB), remote)
        wait_until(lambda: memory[0])
        with stopped(initiator.pid):
            del first
            memory[:] = bytes(MIB)
            second = End(name)
            assert second.describe()[0] == name
            assert second.register_memory(remote, MIB) == 0
        assert initiator.result() == -1
    assert memory[:] == bytes(MIB)


def test_a_target_whose_main_thread_spins_still_serves(ours):
    content = os.urandom(SIZE)
    local, back = ours.allocate("heap", SIZE, content), ours.allocate("heap", SIZE)
    with OtherEnd() as target:
        remote = target.allocate("heap", SIZE)
        target.begin("spin")
        assert ours.transfer_sync_write(target.name, local, remote, SIZE) == 0
        assert ours.transfer_sync_read(target.name, back, remote, SIZE) == 0
    assert ours.read(back, SIZE) == content
