"""Transfers with GPUDirect. All ends are in this process, so the driver's counts are those of both."""

import os

import pytest
from test_gpu_direct import fabric, staging  # noqa: F401

import gpu
from ends import End
from support import MIB

SIZE = 2 * MIB + 512


@pytest.fixture(scope="module")
def ends(fabric):  # noqa: F811
    return End(protocol="rdma"), End(protocol="rdma")


def write_and_read(initiator, target, *, is_staged, here="gpu", there="gpu"):
    content, (name, _) = os.urandom(SIZE), target.describe()
    local, remote = initiator.allocate(here, SIZE, content), target.allocate(there, SIZE)
    with staging(is_staged):
        assert initiator.transfer_sync_write(name, local, remote, SIZE) == 0
    assert target.read(remote, SIZE) == content
    initiator.write(local, bytes(SIZE))
    with staging(is_staged):
        assert initiator.transfer_sync_read(name, local, remote, SIZE) == 0
    assert initiator.read(local, SIZE) == content
    return name, local, remote


@pytest.mark.parametrize(("here", "there"), [("gpu", "gpu"), ("heap", "gpu"), ("gpu", "managed")])
def test_cards_reach_registered_memory_until_it_is_unregistered(ends, here, there):
    initiator, target = ends
    name, local, remote = write_and_read(initiator, target, is_staged=False, here=here, there=there)
    assert initiator.transfer_sync_write(name, local, remote + 1, SIZE) == -1
    assert target.unregister_memory(remote) == 0
    target.write(remote, bytes(SIZE))
    assert initiator.transfer_sync_write(name, local, remote, SIZE) == -1
    assert target.read(remote, SIZE) == bytes(SIZE)
    assert target.register_memory(remote, SIZE) == 0
    assert initiator.transfer_sync_write(name, local, remote, SIZE) == 0
    assert target.read(remote, SIZE) == initiator.read(local, SIZE)


def test_it_is_staged_for_a_peer_that_no_card_reaches(ends):
    with_card, without = ends[0], End(protocol="tcp")
    write_and_read(without, with_card, is_staged=True, here="managed")
    write_and_read(with_card, without, is_staged=True, there="managed")
    write_and_read(with_card, without, is_staged=True, there="heap")


@pytest.mark.simulated
def test_a_gpu_that_needs_a_flush_is_staged_as_a_target_and_flushed_after_its_own_read(ends):
    with gpu.simulating(needsFlush=1):
        end = End(protocol="rdma")
        write_and_read(ends[0], end, is_staged=True, here="managed")
        write_and_read(end, ends[0], is_staged=False, there="managed")
        local, flushes = end.allocate("gpu", 1), gpu.call_count("cuFlushGPUDirectRDMAWrites")
        assert end.transfer_sync_read(ends[0].describe()[0], local, 1, 1) == -1
        assert gpu.call_count("cuFlushGPUDirectRDMAWrites") == flushes + 1
