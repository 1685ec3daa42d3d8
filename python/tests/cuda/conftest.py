"""These tests run on the simulated driver, and with FARLANE_GPU=real on the host's GPUs."""

import contextlib

import pytest

import gpu


def pytest_configure(config):
    config.addinivalue_line("markers", "simulated: it sets or reads what only the simulated driver has")
    config.addinivalue_line("markers", "two_gpus: it needs two")


def pytest_runtest_setup(item):
    if gpu.IS_REAL and item.get_closest_marker("simulated"):
        pytest.skip("needs simulated-cuda")
    if gpu.device_count() < (2 if item.get_closest_marker("two_gpus") else 1):
        pytest.skip("needs two-gpus" if gpu.device_count() else "needs gpu")


@pytest.fixture
def on_gpu():
    """Makes a `DeviceArray`, or the like, that is freed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, make=gpu.DeviceArray, **named: stack.enter_context(make(*arguments, **named))


@pytest.fixture(params=[None, *(pytest.param(each, marks=pytest.mark.simulated) for each in (12040, 12080))])
def any_driver(request):
    """The newest, one with no batch copies, and one with their first form."""
    with gpu.simulating(version=request.param) if request.param else contextlib.nullcontext():
        yield
