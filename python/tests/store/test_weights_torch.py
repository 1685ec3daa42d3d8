"""The checkpoint store with torch's tensors, and its files with the real safetensors library."""

import contextlib
import importlib

import pytest

from farlane import TensorSlice
from support import raises


def assert_equal(torch, actual, expected):
    assert actual.keys() == expected.keys()
    for key, tensor in expected.items():
        assert (actual[key].dtype, actual[key].shape) == (tensor.dtype, tensor.shape), key
        assert torch.equal(actual[key].to(torch.complex128), tensor.to(torch.complex128)), key


def load_folder(folder):
    load_file = importlib.import_module("safetensors.torch").load_file
    pairs = [pair for path in folder.glob("*.safetensors") for pair in load_file(path).items()]
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


@pytest.fixture
def state(torch):
    grid = torch.rand(6, 10, generator=torch.Generator().manual_seed(1)) * 9
    kinds = ["bool", "uint8", "bfloat16", "int64", "float8_e4m3fn", "float16", "float8_e5m2", "float64", "int16"]
    return {
        "odd": torch.ones(3, dtype=torch.int8),
        **{kind: grid.to(getattr(torch, kind)) for kind in kinds},
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 4),
        "transposed": grid.bfloat16().T,
        "parameter": torch.nn.Parameter(grid.clone()),
        "conjugated": torch.complex(grid, grid).conj(),
    }


@pytest.mark.parametrize("share", [True, False])
def test_tensors_of_every_form_arrive(torch, node, workers, name, state, share, tmp_path):
    store = workers[0].store
    node.store.publish(name, state)
    live = {key: torch.zeros_like(tensor) for key, tensor in state.items()}
    live["parameter"] = torch.nn.Parameter(torch.zeros(10, 6).T)
    with torch.inference_mode():
        live["float16"] = torch.zeros(10, 6, dtype=torch.float16).T
    store.fetch_into(name, live, share=share)
    assert_equal(torch, live, state)
    with torch.device("meta"):
        streamed = dict(store.iter_tensors(name))
    assert_equal(torch, streamed, state)
    store.pull(name, tmp_path)
    assert_equal(torch, load_folder(tmp_path), state)
    with raises("UNSUPPORTED", "numpy has no type for"):
        next(store.iter_tensors(name, framework="numpy"))


@pytest.mark.parametrize("dim", [0, 1])
def test_safetensors_loads_what_was_published_in_slices(torch, node, workers, name, dim, tmp_path):
    generator = torch.Generator().manual_seed(2)
    state = {"w": torch.rand(700, 901, generator=generator).bfloat16(), "v": torch.rand(5, 7, generator=generator)}
    for index, rank in enumerate([node, *workers]):
        part = {f"norm.{index}": torch.full((3,), index, dtype=torch.uint8)}
        for key, whole in state.items():
            start = index * -(-whole.shape[dim] // 3)
            part[key] = TensorSlice(whole.chunk(3, dim)[index], dim=dim, start=start, shape=whole.shape)
        rank.store.publish(name, part, step=1, part=(index, 3))
    node.store.pull(name, tmp_path, step=1)
    norms = {f"norm.{index}": torch.full((3,), index, dtype=torch.uint8) for index in range(3)}
    assert_equal(torch, load_folder(tmp_path), {**state, **norms})


def test_tied_weights_need_only_one_of_their_names(torch, node, workers, name, tmp_path):
    def model():
        layers = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
        layers[1].weight = layers[0].weight
        return layers

    trained, served = model(), model()
    node.store.publish(name, trained.state_dict())
    workers[0].store.fetch_into(name, served.state_dict())
    assert_equal(torch, served.state_dict(), trained.state_dict())

    importlib.import_module("safetensors.torch").save_model(trained, tmp_path / "model.safetensors")
    node.store.publish(name, tmp_path)
    assert len(node.store.tensors(name)) == 2
    served = model()
    shared = torch.frombuffer(workers[0].allocate(144), dtype=torch.float32).view(9, 4)
    served[0].weight.data = shared
    workers[0].store.fetch_into(name, served.state_dict())
    assert_equal(torch, served.state_dict(), trained.state_dict())


@contextlib.contextmanager
def mesh_of(torch, rank):
    """Of two by two ranks, with torch's own stand-in for the others."""
    fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
    torch.distributed.init_process_group("fake", rank=rank, world_size=4, store=fake.FakeStore())
    try:
        yield torch.distributed.device_mesh.init_device_mesh("cpu", (2, 2))
    finally:
        torch.distributed.destroy_process_group()


def test_dtensors_are_published_and_fetched_by_their_placements(torch, node, workers, name):
    dt = importlib.import_module("torch.distributed.tensor")
    layouts = [
        [dt.Shard(0), dt.Shard(0)],
        [dt.Replicate(), dt.Shard(1)],
        [dt.Shard(-1), dt.Replicate()],
        [dt.Replicate(), dt.Replicate()],
    ]
    # Its rows divide unevenly, and those of the last leave ranks with none.
    state = {f"w{index}": torch.arange(35.0).reshape(5, 7) + index for index in range(4)} | {"w4": torch.ones(1, 3)}

    def distributed(tensors, mesh, shift):
        return {
            key: dt.distribute_tensor(tensor, mesh, layouts[(index + shift) % 4], src_data_rank=None)
            for index, (key, tensor) in enumerate(tensors.items())
        }

    for rank in range(4):
        with mesh_of(torch, rank) as mesh:
            node.store.publish(name, distributed(state, mesh, 0), step=1, part=(rank, 4))
    assert_equal(torch, dict(workers[0].store.iter_tensors(name)), state)
    for rank in range(4):
        with mesh_of(torch, rank) as mesh:
            live = distributed({key: torch.zeros_like(tensor) for key, tensor in state.items()}, mesh, rank)
            workers[0].store.fetch_into(name, live)
            for key, expected in distributed(state, mesh, rank).items():
                assert torch.equal(live[key].to_local(), expected.to_local())

    strided = dt.placement_types._StridedShard(0, split_factor=2)
    with mesh_of(torch, 1) as mesh:
        for placements in ([dt.Shard(0), dt.Shard(1)], [dt.Partial(), dt.Replicate()], [strided, dt.Shard(0)]):
            with raises("UNSUPPORTED", "'w': .* not one slice"):
                node.store.publish(name, {"w": dt.DTensor.from_local(torch.ones(2, 2), mesh, placements)})
