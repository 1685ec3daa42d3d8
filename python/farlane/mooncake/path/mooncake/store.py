from farlane.mooncake.allocators import BufferLease, BufferPool, MooncakeHostMemAllocator
from farlane.mooncake.replicate_config import ObjectDataType, ReplicateConfig, SoftPinAction
from farlane.mooncake.store import BufferHandle, MooncakeDistributedStore

__all__ = [
    "BufferHandle",
    "BufferLease",
    "BufferPool",
    "MooncakeDistributedStore",
    "MooncakeHostMemAllocator",
    "ObjectDataType",
    "ReplicateConfig",
    "SoftPinAction",
]
