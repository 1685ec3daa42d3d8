"""Real servers and agents for the tests, from the checkout's own build."""

import gc
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import pytest

# The programs that tests start must find the package too, and none of the user's settings.
_PACKAGE_FOLDER = str(Path(__file__).resolve().parents[1])
sys.path.insert(0, _PACKAGE_FOLDER)
os.environ["PYTHONPATH"] = _PACKAGE_FOLDER
for _name in ("AGENT", "COMMAND", "METADATA", "SECRET", "TRANSPORT"):
    os.environ.pop(f"FARLANE_{_name}", None)

import farlane  # noqa: E402
from support import MIB, NO_OPTIMIZER, Server, preloading  # noqa: E402

os.environ.update(preloading(NO_OPTIMIZER))


def pytest_collection_modifyitems(items):
    """Without torch, a test that takes the fixture is skipped before any of its servers start."""
    if not importlib.util.find_spec("torch"):
        for item in items:
            if "torch" in item.fixturenames:
                item.add_marker(pytest.mark.skip(reason="needs torch"))


def pytest_collection_finish():
    """So that a test's `gc.collect()` need not walk the objects of all that has been imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def socket_path():
    """The path of `tmp_path` can be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield f"{folder}/agent.sock"


@pytest.fixture(scope="module")
def holder():
    """A `farlane cache serve` that lends 256 MiB to the cache "kv", and is the metadata service."""
    with Server.holder(256 * MIB) as server:
        yield server


@pytest.fixture(scope="module")
def host_agent(holder):
    """A `farlane agent` in the holder's cluster."""
    with Server.agent("--metadata", holder.metadata) as server:
        yield server


@pytest.fixture(scope="module")
def node(holder):
    """With an agent of its own, in the holder's cluster."""
    with farlane.connect(metadata=holder.metadata) as connected:
        yield connected


@pytest.fixture
def cache(node):
    """The holder's, and empty."""
    with node.cache() as opened:
        opened.clear()
        yield opened


@pytest.fixture(scope="module")
def workers(holder):
    """Two more nodes in that cluster, with agents of their own."""
    with farlane.connect(metadata=holder.metadata) as one, farlane.connect(metadata=holder.metadata) as other:
        yield one, other


@pytest.fixture
def name(request):
    """For a checkpoint of this test alone."""
    return request.node.name
