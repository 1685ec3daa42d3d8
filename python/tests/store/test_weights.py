"""The checkpoint store, with numpy arrays."""

import contextlib
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import farlane
from farlane import FetchError, Holds, Slice, TensorSlice
from farlane._store.fetching import Fetcher
from support import LIMIT_SECONDS, MIB, raises, shared_files, start_python, stopped, wait_until


def weights(seed, count=4, byte_length=MIB):
    random = numpy.random.default_rng(seed)
    shape = (byte_length // 1024, 256)
    return {f"layer.{index}": random.integers(0, 2**31, shape, dtype=numpy.int32) for index in range(count)}


def zeros_like(arrays):
    return {key: numpy.zeros_like(array) for key, array in arrays.items()}


def allocated_like(node, arrays):
    pool = numpy.frombuffer(node.allocate(sum(array.nbytes for array in arrays.values())), dtype=numpy.int32)
    return {
        key: part.reshape(arrays[key].shape) for key, part in zip(arrays, numpy.split(pool, len(arrays)), strict=True)
    }


def assert_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        assert (actual[key].dtype.name, actual[key].shape) == (array.dtype.name, array.shape), key
        assert numpy.array_equal(actual[key], array), key


def streamed(node, name, *names, **options):
    return dict(node.store.iter_tensors(name, *names, framework="numpy", **options))


def fetched(node, name, like):
    live = zeros_like(like)
    node.store.fetch_into(name, live, share=False)
    return live


@pytest.fixture
def worker(workers):
    return workers[0]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("farlane._store.selection.BATCH_BYTES", MIB)


@pytest.mark.parametrize("share", [True, False])
def test_arrays_of_every_form_arrive(node, worker, name, share):
    grid = numpy.arange(24).reshape(4, 6)
    kinds = ["bool", "uint8", "int8", "int16", "uint32", "float16", "float32", "float64", "complex64"]
    state = {
        **{kind: (grid % 5).astype(kind) for kind in kinds},
        "scalar": numpy.array(2.5),
        "empty": numpy.zeros((0, 3), numpy.float32),
        "transposed": grid.T,
        "strided": grid[::-1, ::2],
        "big-endian": grid.astype(">i4"),
        "__proto__": grid,
        'é "x"/..': grid,
    }
    published = node.store.publish(name, state, step=numpy.int64(3))
    live = {**zeros_like(state), "strided": numpy.zeros((4, 6), int)[:, ::2]}
    receipt = worker.store.fetch_into(name, live, share=share)
    assert_equal(live, state)
    assert (receipt.version, receipt.step) == (published.version, 3)
    assert not live["strided"].base[:, 1::2].any()
    assert_equal(streamed(worker, name), state)
    listed = {each.name: (each.dtype, each.shape) for each in worker.store.tensors(name)}
    assert (listed.keys(), listed["transposed"]) == (state.keys(), ("I64", (6, 4)))
    assert worker.store.list(name) == [published] == [worker.store.find(name)]


def test_publish_copies_each_tensor_before_it_asks_for_the_next(node, worker, name):
    state = weights(1, count=9)

    def gathered():
        scratch = numpy.empty_like(state["layer.0"])
        for key, array in state.items():
            scratch[:] = array
            yield key, scratch
        scratch[:] = 0

    node.store.publish(name, gathered())
    assert_equal(streamed(worker, name), state)


@pytest.mark.parametrize("form", [dict, dict.items])
def test_steps_use_the_memory_of_released_ones(node, worker, name, form):
    before = shared_files()
    seen = []
    for step in range(8):
        node.store.publish(name, form(weights(step, count=6)), step=step)
        seen.append(shared_files() - before)
    assert seen[7] == seen[4] != set()
    for step in (6, 7):
        assert_equal(streamed(worker, name, step=step), weights(step, count=6))
    assert node.store.withdraw(name)
    assert not shared_files() & seen[7]
    wait_until(lambda: not shared_files(node.agent_pid) & seen[7])
    assert not node.store.withdraw(name)


def test_only_what_differs_from_the_live_tensors_moves(node, worker, name):
    state, live = weights(2), weights(2)
    for step in (1, 2):
        state[f"layer.{step}"][0, 0] += 1
        node.store.publish(name, state, step=step)
        live["layer.0"][0, 0] += step - 1
        receipt = worker.store.fetch_into(name, live)
        assert_equal(live, state)
        assert 0 < receipt.moved_bytes < 1.1 * MIB
        assert receipt.holders == {node.address: receipt.moved_bytes}


@pytest.mark.parametrize("make", [lambda _, state: zeros_like(state), allocated_like])
def test_what_was_fetched_is_served_onward_until_it_is_dropped(node, workers, name, make):
    first, second = workers
    state = weights(3)
    node.store.publish(name, state, step=1)
    live = make(first, state)
    before = shared_files()
    first.store.fetch_into(name, live)
    staged = shared_files() - before
    assert len(staged) == (make is not allocated_like)
    node.store.withdraw(name)
    assert_equal(fetched(second, name, state), state)
    assert first.store.drop_replica(name)
    assert not shared_files() & staged
    with raises("CHECKPOINT_NOT_FOUND"):
        fetched(second, name, state)
    assert_equal(live, state)


def test_parts_by_rows_are_read_by_columns(node, workers, name):
    whole = weights(4, count=1)["layer.0"]
    for index, rank in enumerate([node, workers[1]]):
        rows = TensorSlice(whole[500 * index : 500 + 524 * index], dim=0, start=500 * index, shape=whole.shape)
        rank.store.publish(name, {"w": rows, f"own.{index}": numpy.full(3, index)}, step=5, part=(index, 2))
    store = workers[0].store
    assert store.wait_for(name, min_step=5, timeout=LIMIT_SECONDS).step == 5
    live = {"w": numpy.zeros((1024, 56), numpy.int32), "own.1": numpy.zeros(3, int)}
    store.fetch_into(name, live, slices={"w": Slice(1, 200, 256)})
    assert_equal(live, {"w": whole[:, 200:], "own.1": numpy.full(3, 1)})
    store.fetch_into(name, {"w": TensorSlice(live["w"], dim=1, start=3, shape=whole.shape)}, share=False)
    assert numpy.array_equal(live["w"], whole[:, 3:59])
    expected = {"w": whole[490:510], "own.0": numpy.full(3, 0), "own.1": numpy.full(3, 1)}
    assert_equal(streamed(workers[0], name, slices={"w": (0, 490, 510)}), expected)
    assert_equal(streamed(workers[0], name, ["own.0"]), {"own.0": expected["own.0"]})


def test_tensors_that_do_not_fit_are_refused_before_any_is_written(node, worker, name):
    node.store.publish(name, {"a": numpy.ones(4), "b": numpy.ones((2, 3), numpy.float32)})
    b = numpy.zeros((2, 3), numpy.float32)
    for wrong, slices, message in [
        ({"b": b.astype(numpy.int32)}, None, '"b" is F32, and yours is I32'),
        ({"b": b.reshape(3, 2)}, None, r'"b" has the shape \[2, 3\], and yours \[3, 2\]'),
        ({"c": b}, None, 'it has no "c"'),
        ({"b": b}, {"b": Slice(1, 1, 4)}, "no 1:4 in dimension 1"),
        ({"b": b}, {"b": Slice(2, 0, 0)}, "no 0:0 in dimension 2"),
        ({"b": b}, {"c": Slice(0, 0, 1)}, "slices has 'c'"),
        ({"b": TensorSlice(b, dim=0, start=0, shape=(4, 3))}, None, r"a shard of \[4, 3\]"),
        ({"b": TensorSlice(b, dim=0, start=1, shape=(2, 3))}, None, "is no slice of"),
        ({"b": numpy.broadcast_to(b[0], (2, 3))}, None, "'b': cannot write"),
        ({"b": None}, None, "'b': a value must be a tensor or an array"),
    ]:
        live = {"a": numpy.zeros(4), **wrong}
        with raises("INVALID_ARGUMENT", message):
            worker.store.fetch_into(name, live, slices=slices)
        assert not live["a"].any()


def test_a_publish_that_fails_leaves_the_last_version(node, name):
    good = node.store.publish(name, {"a": numpy.ones(4)})
    for code, message, content, options in [
        ("UNSUPPORTED", "'a': .* no type for complex128", {"a": numpy.ones(2, complex)}, {}),
        ("INVALID_ARGUMENT", "'a' is given twice", [("a", numpy.ones(1))] * 2, {}),
        ("INVALID_ARGUMENT", "must be a dict", numpy.ones(3), {}),
        ("INVALID_ARGUMENT", "must be a path", "", {}),
        ("INVALID_ARGUMENT", "step", {"a": numpy.ones(1)}, {"part": (0, 2)}),
        ("INVALID_ARGUMENT", "step", {"a": numpy.ones(1)}, {"step": 1.5}),
    ]:
        with raises(code, message):
            node.store.publish(name, content, **options)
    assert node.store.find(name) == good
    assert_equal(streamed(node, name), {"a": numpy.ones(4)})


@contextlib.contextmanager
def published_with_a_bad_tensor(node, name, state, key, folder):
    """As step 2, from a folder. Afterwards it is published again, whole."""
    node.store.publish(f"{name}.source", state)
    node.store.pull(f"{name}.source", folder, share=False)
    node.store.publish(name, folder, step=2)
    (path,) = folder.glob("model*")
    good = path.read_bytes()
    at = good.index(state[key][512].tobytes())
    path.write_bytes(good[:at] + bytes(8) + good[at + 8 :])
    yield
    path.write_bytes(good)
    node.store.publish(name, folder, step=2)


@pytest.mark.usefixtures("small_batches")
def test_a_failed_fetch_says_what_each_tensor_holds(node, worker, name, tmp_path):
    # Each waits for seconds until it gives a shard up, so they wait together.
    ways = ["staged", "batches", "in place"]
    with ThreadPoolExecutor(len(ways)) as threads:
        list(threads.map(lambda way: fail_to_fetch(node, worker, f"{name}.{way}", way, tmp_path / way), ways))


def fail_to_fetch(node, worker, name, way, folder):
    # Bytes of its own, or another way's holder would supply the bad shard.
    states = {step: weights([step, *way.encode()]) for step in (1, 2)}
    live = allocated_like(worker, states[1]) if way == "in place" else zeros_like(states[1])
    first = node.store.publish(name, states[1], step=1)
    worker.store.fetch_into(name, live, share=way != "batches")
    with published_with_a_bad_tensor(node, name, states[2], "layer.3", folder), raises("SHARD_UNAVAILABLE") as caught:
        worker.store.fetch_into(name, live, share=way != "batches")
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, FetchError)
    assert error.tensors == worker.store.holds_of(name, live)
    for key, holds in error.tensors.items():
        assert holds.state == "mixed" or numpy.array_equal(live[key], states[holds.step][key])
    steps = [holds.step for holds in error.tensors.values()]
    if way == "staged":
        assert set(error.tensors.values()) == {Holds("whole", first.version, 1)}
    elif way == "batches":
        assert steps == [2, 2, 2, 1]
        assert "3 of step 2, 1 of step 1" in error.message
    else:
        assert error.tensors["layer.3"].state == "mixed"
    worker.store.fetch_into(name, live, share=way != "batches")
    assert_equal(live, states[2])


def test_a_version_that_was_replaced_is_not_to_be_waited_for(node, worker, name):
    first = node.store.publish(name, weights(7), step=1)
    node.store.publish(name, weights(8), step=2, keep_steps=1)
    with pytest.raises(farlane.FarlaneError, match="Begin again with the latest"):
        next(worker.store.iter_tensors(name, framework="numpy", step=1, version=first.version))


@pytest.mark.usefixtures("small_batches")
def test_a_stream_keeps_to_its_version_in_two_slots_and_counts_at_its_end(node, holder, name):
    state = weights(7, count=8)
    node.store.publish(name, state, step=1)
    with farlane.connect(metadata=holder.metadata) as worker:
        before = shared_files()
        stream = worker.store.iter_tensors(name, framework="numpy")
        kept = dict([next(stream)])
        node.store.publish(name, weights(8, count=8), step=2)
        kept.update(next(stream) for _ in range(7))
        assert len(shared_files() - before) == 1 + 2
        with raises("TIMEOUT"):
            node.store.wait_for_replicas(name, step=1, count=1, timeout=0.2)
        assert not list(stream)
        counted = node.store.wait_for_replicas(name, step=1, count=1, timeout=LIMIT_SECONDS)
        assert (counted.name, counted.step, counted.replica_count) == (name, 1, 1)
        assert_equal(kept, state)
        abandoned = worker.store.iter_tensors(name, framework="numpy")
        next(abandoned)
        del abandoned
        assert_equal(streamed(worker, name), weights(8, count=8))


def test_ranks_that_share_an_agent_count_and_withdraw_each_for_itself(node, host_agent, name, tmp_path):
    state = weights(9, count=2)
    with farlane.connect(agent=host_agent.socket) as one, farlane.connect(agent=host_agent.socket) as other:
        for index, rank in enumerate([one, other]):
            rank.store.publish(name, {f"layer.{index}": state[f"layer.{index}"]}, step=1, part=(index, 2))
        for rank in (one, one, other):
            rank.store.fetch_into(name, zeros_like(state))
        one.store.pull(name, tmp_path)
        node.store.fetch_into(name, zeros_like(state), count_as=False, share=False)
        assert one.store.wait_for_replicas(name, step=1, count=2, timeout=LIMIT_SECONDS).replica_count == 2
        assert one.store.drop_replica(name)
        assert one.store.withdraw(name)
        assert not one.store.drop_replica(name)
        assert not one.store.withdraw(name)
        assert other.store.withdraw(name)
        assert_equal(fetched(node, name, state), state)
        assert other.store.drop_replica(name)


def test_a_client_that_is_killed_frees_what_it_held(node, host_agent, name):
    source = """
        import sys, farlane, numpy
        store = farlane.connect(agent=sys.argv[1]).store
        store.publish(sys.argv[2], {"a": numpy.ones(2**18)}, step=1)
        print(store.fetch_into(sys.argv[2] + ".other", {"a": numpy.zeros(2**18)}).step, flush=True)
        input()
    """
    node.store.publish(f"{name}.other", {"a": numpy.ones(2**18)}, step=1)
    with start_python(source, host_agent.socket, name) as client:
        assert client.read_line() == "1"
        assert_equal(streamed(node, name), {"a": numpy.ones(2**18)})
        held = shared_files(client.pid) & shared_files(host_agent.pid)
        assert len(held) == 2
    wait_until(lambda: not shared_files(host_agent.pid) & held)
    wait_until(lambda: [each.name for each in node.store.list(name)] == [f"{name}.other"])


def test_a_wait_yields_to_a_timeout_and_to_ctrl_c(node, worker, name):
    with raises("TIMEOUT"):
        worker.store.wait_for(name, timeout=0.1)
    with raises("CHECKPOINT_NOT_FOUND"):
        worker.store.fetch_into(name, {})
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            worker.store.wait_for(name)
    finally:
        signal.signal(signal.SIGALRM, earlier)
    first = node.store.publish(name, {"a": numpy.ones(1)})
    assert worker.store.wait_for(name, timeout=LIMIT_SECONDS) == first
    receipt = worker.store.fetch_into(name, {"a": numpy.zeros(1)})
    second = node.store.publish(name, {"a": numpy.ones(1)})
    assert worker.store.wait_for(name, newer_than=receipt, timeout=LIMIT_SECONDS) == second


def test_a_folder_is_pulled_and_seeded_by_a_relative_path(node, workers, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = weights(10, count=1)
    published = node.store.publish(name, {**state, "config.json": b"{}"}, step=7)
    receipt = workers[0].store.pull(name, "model", share=False)
    assert (receipt.version, Path("model/config.json").read_text()) == (published.version, "{}")
    assert receipt.holders == {node.address: receipt.moved_bytes}
    assert workers[0].store.find(name, only=["config.json"]).version == published.version
    node.store.withdraw(name)
    assert workers[0].store.seed(name, Path("model")) == published
    assert_equal(streamed(workers[1], name), state)


def test_a_model_with_thousands_of_tensors(node, worker, name):
    keys = [f"model.layers.{index // 1000}.mlp.experts.{index % 1000}.down_proj.weight" for index in range(5000)]
    values = numpy.arange(10_000).reshape(-1, 2)
    live = numpy.zeros_like(values)
    node.store.publish(name, dict(zip(keys, values, strict=True)))
    worker.store.fetch_into(name, dict(zip(keys, live, strict=True)))
    assert numpy.array_equal(live, values)


def before_the_first_read(monkeypatch, action):
    """It comes after the version has been chosen and the tensors checked."""

    def fetch(*arguments, **options):
        monkeypatch.undo()
        action()
        Fetcher.fetch(*arguments, **options)

    monkeypatch.setattr(Fetcher, "fetch", fetch)


def test_a_fetch_goes_on_with_the_version_that_replaces_its_own(node, worker, name, monkeypatch):
    node.store.publish(name, weights(11))
    before_the_first_read(monkeypatch, lambda: node.store.publish(name, weights(12)))
    live = zeros_like(weights(11))
    assert worker.store.fetch_into(name, live).version == node.store.find(name).version
    assert_equal(live, weights(12))


@pytest.mark.parametrize("way", ["staged", "batches", "in place"])
def test_a_fetch_from_a_stopped_publisher_yields_and_the_next_one_finishes(node, worker, name, way, monkeypatch):
    state = weights(13, count=2)
    node.store.publish(name, state)
    live = allocated_like(worker, state) if way == "in place" else zeros_like(state)
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, signal.default_int_handler))

        def stop_and_interrupt():
            stack.enter_context(stopped(node.agent_pid))
            signal.setitimer(signal.ITIMER_REAL, 0.2)

        before_the_first_read(monkeypatch, stop_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            worker.store.fetch_into(name, live, share=way != "batches")
        with raises("TIMEOUT"):
            worker.store.fetch_into(name, live, share=way != "batches", timeout=0.1)
    assert_equal(live, zeros_like(state))
    assert "whole" not in {holds.state for holds in worker.store.holds_of(name, live).values()}
    worker.store.fetch_into(name, live, share=way != "batches")
    assert_equal(live, state)
