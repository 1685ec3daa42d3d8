"""Two trainer ranks hold rows of each matrix, and four workers each take their columns, step after step."""

import multiprocessing

import numpy

import farlane

TRAINERS, WORKERS, STEPS = 2, 4, 3
SHAPE = (1024, 1024)
TIMEOUT = 60


def weights_at(step: int) -> dict[str, numpy.ndarray]:
    """Stands in for training, which here changes only the head."""
    seeds = {"embedding": 0, "head": step}
    return {name: numpy.random.default_rng(seed).random(SHAPE, dtype=numpy.float32) for name, seed in seeds.items()}


def train(metadata: str, rank: int) -> None:
    start, end = (SHAPE[0] * index // TRAINERS for index in (rank, rank + 1))
    with farlane.connect(metadata=metadata) as node:
        for step in range(1, STEPS + 1):
            shards = {
                name: farlane.TensorSlice(matrix[start:end], dim=0, start=start, shape=SHAPE)
                for name, matrix in weights_at(step).items()
            }
            node.store.publish("policy", shards, step=step, part=(rank, TRAINERS))
            counted = node.store.wait_for_replicas("policy", step=step, count=WORKERS, timeout=TIMEOUT)
            if rank == 0:
                print(f"step {step}: {counted.replica_count} workers have their columns", flush=True)


def serve(metadata: str, rank: int) -> None:
    start, end = (SHAPE[1] * index // WORKERS for index in (rank, rank + 1))
    model = {name: numpy.zeros((SHAPE[0], end - start), numpy.float32) for name in ("embedding", "head")}
    slices = dict.fromkeys(model, farlane.Slice(dim=1, start=start, end=end))
    with farlane.connect(metadata=metadata) as node:
        for step in range(1, STEPS + 1):
            node.store.wait_for("policy", step=step, timeout=TIMEOUT)
            node.store.fetch_into("policy", model, slices=slices, step=step)
            for name, matrix in weights_at(step).items():
                assert numpy.array_equal(model[name], matrix[:, start:end])


if __name__ == "__main__":
    with farlane.connect(metadata="embedded", listen="127.0.0.1:0") as head:
        roles = [(train, rank) for rank in range(TRAINERS)] + [(serve, rank) for rank in range(WORKERS)]
        with multiprocessing.get_context("spawn").Pool(len(roles)) as pool:
            for result in [pool.apply_async(role, (f"farlane://{head.address}", rank)) for role, rank in roles]:
                result.get()
