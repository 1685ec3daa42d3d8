"""When the driver is loaded, what is said if it is useless, and whether we declare it as its header does."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

import gpu
from farlane._cuda import declarations
from farlane._cuda.ranges import host_memory
from support import run_python

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
WITH_HELPER = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{Path(gpu.__file__).parent}"}

PUT_AN_ARRAY = """
    import types, farlane
    array = types.SimpleNamespace(__cuda_array_interface__={"shape": (1,), "typestr": "|u1", "data": (4096, False)})
    with farlane.connect() as node:
        try:
            node.cache(lend_bytes=2**24).put("a", array)
        except farlane.FarlaneError as error:
            print(error)
"""


def from_toolkit(pattern, requirement):
    return next(TOOLKIT.glob(f"targets/*/{pattern}"), None) or pytest.skip(f"needs {requirement}")


@pytest.mark.simulated
def test_host_memory_neither_loads_nor_starts_the_driver():
    source = """
        import ctypes, pathlib, farlane
        memory = ctypes.create_string_buffer(b"abc", 3)
        with farlane.connect() as node:
            cache = node.cache(lend_bytes=2**24)
            cache.put_many({"a": memory, "b": farlane.Pointer(ctypes.addressof(memory), 3)})
            print("libcuda" in pathlib.Path("/proc/self/maps").read_text())
            driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int64(-1)
            cache.put("c", farlane.Pointer(ctypes.addressof(memory), 3))
            driver.simulatedCount(b"cuInit", ctypes.byref(count))
            print(count.value, cache.get("c"))
            driver.cuInit(0)
            cache.put("d", farlane.Pointer(ctypes.addressof(memory), 3))
            driver.simulatedCount(b"cuDevicePrimaryCtxRetain", ctypes.byref(count))
            print(count.value, cache.get("d"))
    """
    assert run_python(source, env={"LD_LIBRARY_PATH": str(gpu.SIMULATED_FOLDER)}) == "False\n0 b'abc'\n0 b'abc'\n"


def test_a_driver_that_cannot_be_loaded_is_named(tmp_path):
    (tmp_path / "libcuda.so.1").write_bytes(b"")
    output = run_python(PUT_AN_ARRAY, env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert "cannot use a GPU without its driver" in output and "libcuda.so.1" in output


def test_the_toolkits_stub_has_our_names_and_is_called_useless(tmp_path):
    stub = from_toolkit("lib/stubs/libcuda.so", "cuda-stub")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    source = "import ctypes, sys; print([n for n in sys.argv[1:] if not hasattr(ctypes.CDLL('libcuda.so.1'), n)])"
    missing = run_python(source, *declarations.FUNCTIONS, env={"LD_LIBRARY_PATH": str(tmp_path)})
    # A toolkit before 13.0 lacks that one.
    assert missing in ("[]\n", "['cuMemcpyBatchAsync_v2']\n")
    output = run_python(PUT_AN_ARRAY, env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert "cuInit of libcuda.so.1 has failed" in output and "34" in output and "stub" in output


def test_a_forked_child_is_told_to_spawn_and_can_still_move_host_memory():
    source = """
        import ctypes, gc, os, warnings, farlane, gpu
        warnings.simplefilter("ignore", DeprecationWarning)
        array, memory = gpu.DeviceArray(b"abc"), ctypes.create_string_buffer(b"def", 3)
        with farlane.connect() as node:
            cache = node.cache(lend_bytes=2**24)
            cache.put("a", array)
            if os.fork() == 0:
                node.close()
                with farlane.connect() as node:
                    cache = node.cache(lend_bytes=2**24)
                    for value in (array, *(farlane.Pointer(at, 3) for at in (array.address, ctypes.addressof(memory)))):
                        try:
                            print(cache.put("a", value), cache.get("a"), flush=True)
                        except farlane.FarlaneError as error:
                            print(error.code, "spawn" in str(error), flush=True)
                os._exit(0)
            print(os.wait()[1], cache.put("b", array), cache.get("b"))
    """
    lines = ["UNSUPPORTED True", "INVALID_ARGUMENT False", "True b'def'", "0 True b'abc'"]
    assert run_python(source, env=WITH_HELPER).splitlines() == lines


def test_the_declarations_are_those_of_cuda_h():
    header = from_toolkit("include/cuda.h", "cuda.h")
    checks = []
    for name, value in vars(declarations).items():
        if name.startswith("CU") and isinstance(value, int):
            checks.append(f"{name} == {value}")
        elif name.startswith("CU"):
            checks.append(f"sizeof({name}) == {ctypes.sizeof(value)}")
            for field, kind in value._fields_:
                checks.append(f"offsetof({name}, {field}) == {getattr(value, field).offset}")
                checks.append(f"sizeof({name}::{field}) == {ctypes.sizeof(kind)}")
    for name, kinds in declarations.FUNCTIONS.items():
        # A pointer counts as -8 bytes.
        sizes = ", ".join(str(-8 if kind is ctypes.c_void_p else ctypes.sizeof(kind)) for kind in kinds)
        checks.append(f"std::is_same_v<decltype(sizes_of({name})), Sizes<{sizes}>>")
    # The header's macros give the symbol of each call's newest form. Only the batch copy has an older one too.
    first_batch = next(check for check in checks if "(cuMemcpyBatchAsync)" in check)
    checks.remove(first_batch)
    checks += [
        f'std::string_view(SYMBOL({name})) == "{name}"'
        for name in declarations.FUNCTIONS.keys() - {"cuMemcpyBatchAsync"}
    ]
    start = """
        #include <cstddef>
        #include <string_view>
        #include <type_traits>
        #define TEXT(name) #name
        #define SYMBOL(name) TEXT(name)
        template <int...> struct Sizes {};
        template <class... Each>
        Sizes<(std::is_pointer_v<Each> ? -8 : int(sizeof(Each)))...> sizes_of(CUresult (*)(Each...));
    """
    for flags, wanted in (([], checks), (["-D__CUDA_API_VERSION_INTERNAL"], [first_batch])):
        source = start + "".join(f"static_assert({check});\n" for check in wanted)
        command = [
            os.environ.get("CXX", "c++"),
            "-std=c++20",
            "-fsyntax-only",
            *flags,
            "-include",
            header,
            "-xc++",
            "-",
        ]
        compiled = subprocess.run(command, input=source, text=True, capture_output=True)
        assert compiled.returncode == 0, compiled.stderr


@pytest.mark.simulated
def test_the_simulated_driver_refuses_what_it_must(on_gpu):
    first, second = on_gpu(gpu.CHUNK_BYTES), on_gpu(gpu.CHUNK_BYTES)
    assert second.address == first.address + first.byte_length
    unpinned = ctypes.create_string_buffer(16)
    with gpu.pinned(4096) as (_, host):
        assert gpu.result_of("cuMemcpyDtoHAsync_v2", host, first.address, 16, 0) == 201
        with gpu.context():
            wrong = [(unpinned, first.address), (host + 4090, first.address), (host, second.address - 8)]
            assert [gpu.result_of("cuMemcpyDtoHAsync_v2", *each, 16, 0) for each in wrong] == [1, 1, 1]
            export = ("cuMemGetHandleForAddressRange", ctypes.byref(ctypes.c_int()))
            assert gpu.result_of(*export, first.address + 512, 4096, 1, 0) == 1
    assert not any(start <= first.address < end for start, end in host_memory(is_written=False))
