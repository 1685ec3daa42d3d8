"""The checkpoint store with tensors on a GPU."""

import random

import numpy
import pytest

import gpu
from farlane import TensorSlice
from support import MIB


@pytest.mark.parametrize("share", [True, False])
def test_weights_go_from_one_gpu_array_to_another(node, workers, name, on_gpu, share):
    def matrix(content, kind):
        array = on_gpu(content, kind=kind)
        array.interface = {"shape": (array.byte_length // 2048, 1024), "typestr": "<f2"}
        return array

    content = random.Random(1).randbytes(3 * MIB)
    trained = {"w": matrix(content, "plain"), "host": numpy.arange(5), "late": on_gpu(4096)}
    trained["late"].interface = {"stream": (stream := gpu.new_stream())}
    trained["late"].fill_later(7, stream, 0.05)
    node.store.publish(name, trained, step=1)
    trained["w"].write(bytes(MIB))
    assert {each.name: (each.dtype, each.shape) for each in node.store.tensors(name)}["w"] == ("F16", (1536, 1024))

    rows = matrix(2 * MIB, "chunked")
    live = {
        "w": TensorSlice(rows, dim=0, start=512, shape=(1536, 1024)),
        "host": numpy.zeros(5, int),
        "late": on_gpu(4096),
    }
    workers[0].store.fetch_into(name, live, share=share)
    assert rows.read() == content[MIB:]
    assert (live["host"].tolist(), live["late"].read()) == ([0, 1, 2, 3, 4], b"\7" * 4096)
