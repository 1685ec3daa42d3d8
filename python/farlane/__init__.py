"""Farlane for Python: a shared KV cache over RDMA, shared memory or TCP. The work is done by an agent process."""

from .cache import Cache
from .errors import BatchError, FarlaneError
from .memory.buffer import Buffer
from .memory.direct import Registration
from .memory.spans import Pointer
from .node import Node, connect

__all__ = ["BatchError", "Buffer", "Cache", "FarlaneError", "Node", "Pointer", "Registration", "connect"]
