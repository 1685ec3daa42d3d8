"""Farlane for Python: a shared KV cache and a checkpoint store over RDMA, shared memory or TCP, run by an agent."""

from ._cache import Cache
from ._errors import BatchError, FarlaneError
from ._memory.buffer import Buffer
from ._memory.direct import Registration
from ._memory.spans import Pointer
from ._node import Node, connect
from ._store.store import Store
from ._store.types import (
    Checkpoint,
    CountedCheckpoint,
    FetchError,
    Holds,
    Receipt,
    Slice,
    TensorDescription,
    TensorSlice,
)

__all__ = [
    "BatchError",
    "Buffer",
    "Cache",
    "Checkpoint",
    "CountedCheckpoint",
    "FarlaneError",
    "FetchError",
    "Holds",
    "Node",
    "Pointer",
    "Receipt",
    "Registration",
    "Slice",
    "Store",
    "TensorDescription",
    "TensorSlice",
    "connect",
]

# Tracebacks then show the names by which users catch them.
FarlaneError.__module__ = BatchError.__module__ = FetchError.__module__ = __name__
