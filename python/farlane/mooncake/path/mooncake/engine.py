from farlane.mooncake.engine import InnerTransferEngine, TransferEngine, TransferOpcode

Read, Write = TransferOpcode.Read, TransferOpcode.Write

__all__ = ["InnerTransferEngine", "Read", "TransferEngine", "TransferOpcode", "Write"]
