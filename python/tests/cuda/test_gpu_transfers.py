"""Transfers of GPU memory, on the simulated driver, whose copies land late."""

import os

import pytest

import gpu
from ends import End, other_ends
from support import MIB, stopped, wait_until


@pytest.fixture(scope="module")
def ours():
    return End()


@pytest.fixture(scope="module")
def others():
    with other_ends(2, transport="tcp") as ends:
        yield ends


@pytest.mark.parametrize(("here", "there"), [("gpu", "gpu"), ("gpu", "managed"), ("heap", "gpu"), ("managed", "gpu")])
@pytest.mark.parametrize(("count", "length"), [(1, 100), (128, 4096), (2, 5 * MIB)])
def test_a_call_ends_with_its_bytes_on_the_device(ours, others, here, there, count, length):
    target, size = others[0], count * length
    content = os.urandom(size)
    local, remote = ours.allocate(here, size, content), target.allocate(there, size)
    offsets = range(0, size, length)
    batch = (target.name, [local + at for at in offsets], [remote + at for at in offsets[::-1]], [length] * count)
    assert ours.batch_transfer_sync_write(*batch) == 0
    assert target.read(remote, size) == b"".join(content[at : at + length] for at in offsets[::-1])
    ours.write(local, bytes(size))
    assert ours.batch_transfer_sync_read(*batch) == 0
    assert ours.read(local, size) == content


@pytest.mark.simulated
def test_a_copy_that_the_targets_driver_refuses_fails_that_write_alone(ours, others):
    initiator, (name, _) = others[0], ours.describe()
    local, remote = initiator.allocate("heap", 3, b"abc"), ours.allocate("gpu", 3)
    gpu.fail_once("cuEventRecord", 1)
    assert initiator.transfer_sync_write(name, local, remote, 3) == -1
    assert initiator.transfer_sync_write(name, local, remote, 3) == 0
    assert ours.write_bytes_to_buffer(remote + 1, b"+", 1) == 0
    assert ours.read_bytes_from_buffer(remote, 3) == ours.read(remote, 3) == b"a+c"


def test_unregistering_is_a_fence_with_a_stopped_initiator(others):
    initiator, target = others
    local, remote = initiator.allocate("gpu", MIB, b"\1" * MIB), target.allocate("gpu", MIB)
    initiator.begin("repeat", "write", target.name, local, remote)
    wait_until(lambda: any(target.read(remote, 1)))
    with stopped(initiator.agent_pid):
        assert target.unregister_memory(remote) == 0
        target.write(remote, bytes(MIB))
        assert target.register_memory(remote, MIB) == 0
    assert initiator.result() == -1
    assert target.read(remote, MIB) == bytes(MIB)
