"""Farlane for Python: a shared KV cache and a checkpoint store over RDMA, shared memory or TCP, run by an agent."""

from .cache import Cache
from .errors import BatchError, FarlaneError
from .memory.buffer import Buffer
from .memory.direct import Registration
from .memory.spans import Pointer
from .node import Node, connect
from .store.store import Store
from .store.types import Checkpoint, FetchError, Holds, Receipt, Shard, Slice, TensorDescription

__all__ = [
    "BatchError",
    "Buffer",
    "Cache",
    "Checkpoint",
    "FarlaneError",
    "FetchError",
    "Holds",
    "Node",
    "Pointer",
    "Receipt",
    "Registration",
    "Shard",
    "Slice",
    "Store",
    "TensorDescription",
    "connect",
]
