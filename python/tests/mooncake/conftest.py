"""The tests import `mooncake.store` as the programs do, from the folder that the package prints."""

import contextlib
import subprocess
import sys

import pytest

_FOLDER = subprocess.check_output([sys.executable, "-m", "farlane.mooncake"], text=True).strip()
sys.path.insert(0, _FOLDER)

from mooncake.store import MooncakeDistributedStore  # noqa: E402


@pytest.fixture(scope="session")
def stand_in_folder():
    return _FOLDER


@pytest.fixture
def new_store():
    """Makes stores that are not set up, and closes them."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(MooncakeDistributedStore()))


@pytest.fixture(scope="module")
def _module_store(holder):
    with contextlib.closing(MooncakeDistributedStore()) as store:
        assert store.setup("127.0.0.1", "P2PHANDSHAKE", 0, 2**24, "tcp", "", holder.address) == 0
        yield store


@pytest.fixture
def store(_module_store):
    """A client of the holder, whose cache is empty."""
    assert _module_store.remove_all() >= 0
    return _module_store
