"""The two ends of transfers: a TransferEngine with its memory, in this process or in one of its own."""

import contextlib
import ctypes
import functools
import mmap
import pickle
import sys

from farlane.mooncake.engine import TransferEngine
from support import MIB, Process

# It takes so long that a test which has seen its first bytes land is in the middle of it.
_ENDLESS_BLOCKS = 100_000


class End:
    """It has the engine's calls too."""

    def __init__(self, host="127.0.0.1", protocol="tcp"):
        self.engine = TransferEngine()
        assert self.engine.initialize(host, "P2PHANDSHAKE", protocol, "") == 0
        self._kept = []
        self._on_gpu = []

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def describe(self):
        return f"127.0.0.1:{self.get_rpc_port()}", self.engine._transfers._session.process.pid

    def set_timeout(self, seconds):
        """A short one must apply only to the call that is meant to run into it."""
        self.engine._timeout_seconds = seconds

    def allocate(self, kind, byte_length, content=None):
        """Gives the address of registered memory, which is "heap", "managed" or "gpu"."""
        if kind == "managed":
            address = self.allocate_managed_buffer(byte_length)
        else:
            address = self._allocate_on_gpu(byte_length) if kind == "gpu" else self.allocate_unregistered(byte_length)
            assert self.register_memory(address, byte_length) == 0
        if content:
            self.write(address, content)
        return address

    def allocate_unregistered(self, byte_length):
        self._kept.append(mmap.mmap(-1, byte_length, flags=mmap.MAP_PRIVATE))
        return ctypes.addressof(ctypes.c_char.from_buffer(self._kept[-1]))

    def read(self, address, byte_length):
        if array := self._array_at(address):
            return array.read(address - array.address, byte_length)
        return ctypes.string_at(address, byte_length)

    def write(self, address, content):
        if array := self._array_at(address):
            array.write(content, address - array.address)
        else:
            ctypes.memmove(address, content, len(content))

    def repeat(self, direction, peer, local, remote):
        """One call that moves the same MiB again and again."""
        batch = ([local] * _ENDLESS_BLOCKS, [remote] * _ENDLESS_BLOCKS, [MIB] * _ENDLESS_BLOCKS)
        return getattr(self, f"batch_transfer_sync_{direction}")(peer, *batch)

    def spin(self):
        while True:
            pass

    def _allocate_on_gpu(self, byte_length):
        import gpu

        self._on_gpu.append(gpu.DeviceArray(byte_length))
        return self._on_gpu[-1].address

    def _array_at(self, address):
        return next((each for each in self._on_gpu if 0 <= address - each.address < each.byte_length), None)


class OtherEnd(Process):
    """An `End` in a process of its own. What that logs goes to our standard error."""

    def __init__(self, *arguments, transport=None, env=None):
        env = {"FARLANE_TRANSPORT": transport or "", **(env or {})}
        super().__init__([sys.executable, __file__, *arguments], env=env)
        self.begin("describe")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.call, name)

    def __enter__(self):
        self.name, self.agent_pid = self.result()
        return self

    def begin(self, name, *arguments):
        pickle.dump((name, arguments), self.stdin.buffer)
        self.stdin.buffer.flush()

    def result(self):
        return pickle.load(self.stdout.buffer)

    def call(self, name, *arguments):
        self.begin(name, *arguments)
        return self.result()

    def pid_of(self, part):
        return {"python": self.pid, "agent": self.agent_pid}[part]


@contextlib.contextmanager
def other_ends(count, *arguments, **options):
    """They start at the same time."""
    with contextlib.ExitStack() as stack:
        ends = [stack.push(OtherEnd(*arguments, **options)) for _ in range(count)]
        yield [end.__enter__() for end in ends]


if __name__ == "__main__":
    end = End(*sys.argv[1:])
    with contextlib.suppress(EOFError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(end, name)(*arguments), sys.stdout.buffer)
            sys.stdout.buffer.flush()
