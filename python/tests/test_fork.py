import pickle

import pytest

from support import raises, run_python, start_python, state_of, wait_until


@pytest.mark.parametrize("is_own", [True, False], ids=["own agent", "host's agent"])
def test_a_child_gets_a_clear_error_and_can_connect_again(holder, host_agent, is_own):
    source = """
        import os, sys, farlane
        node = farlane.connect(metadata=sys.argv[1])
        cache, pool, dropped = node.cache(), node.allocate(5), node.allocate(1)
        cache.clear()
        cache.put("parent", b"12345")
        if os.fork() == 0:
            for call in (lambda: cache.get("parent"), lambda: cache.put("a", pool), lambda: node.allocate(1)):
                try:
                    call()
                except farlane.FarlaneError as error:
                    print(error.code, error.hint)
            del dropped
            cache.close()
            node.close()
            farlane.connect(metadata=sys.argv[1]).cache().get_many({"parent": pool})
            pool.close()
            sys.exit()
        print(os.wait()[1], cache.put_many({"pool": pool, "dropped": dropped}), cache.get("pool"))
    """
    output = run_python(source, holder.metadata, env={"FARLANE_AGENT": "" if is_own else host_agent.socket})
    assert output == "CLOSED Call farlane.connect() again in the child.\n" * 3 + "0 [True, True] b'12345'\n"


def test_a_child_does_not_keep_the_agent_of_its_killed_parent():
    source = """
        import os, sys, farlane
        node = farlane.connect()
        node.metrics()
        if os.fork():
            print(node.agent_pid, flush=True)
        sys.stdin.read()
    """
    with start_python(source) as parent:
        agent_pid = int(parent.read_line())
        parent.kill()
        wait_until(lambda: state_of(agent_pid) in (None, "Z"))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_beside_a_thread_that_calls(host_agent, tmp_path, method):
    (tmp_path / "main.py").write_text(f"""
import multiprocessing, threading, warnings, farlane
from concurrent.futures import ThreadPoolExecutor

def put(value):
    with farlane.connect() as node:
        return node.cache().put(f"{method}/{{value}}", value)

def keep_calling():
    while not done.is_set():
        assert cache.get_many({{"parent": node.allocate(5)}}) == [5]

if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*multi-threaded")
    node, done = farlane.connect(), threading.Event()
    cache = node.cache()
    cache.put("parent", b"12345")
    calling = ThreadPoolExecutor().submit(keep_calling)
    try:
        with multiprocessing.get_context("{method}").Pool(2, maxtasksperchild=1) as pool:
            print(pool.map(put, [b"a", b"b", b"c"]))
            pool.apply(put, ["text"])
    except farlane.FarlaneError as error:
        print(error.code, error.hint)
    finally:
        done.set()
    calling.result()
    print(cache.get("{method}/b'c'"))
""")
    source = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    output = run_python(source, tmp_path / "main.py", env={"FARLANE_AGENT": host_agent.socket})
    assert output == "[True, True, True]\nINVALID_ARGUMENT Encode it.\nb'c'\n"


def test_a_node_cannot_be_sent_to_another_process(node, cache):
    for each in (node, cache):
        with raises("UNSUPPORTED", "farlane.connect"):
            pickle.dumps(each)
