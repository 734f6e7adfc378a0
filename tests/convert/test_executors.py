"""Conversions whose parts are written by the workers of an executor."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from faulty_server import Server
from outputs import OUTPUTS, contents, fresh, make_model

import tfmt as package

pytestmark = pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning")


@pytest.fixture(autouse=True)
def small_parts(tfmt, monkeypatch):
    monkeypatch.setenv("TFMT_PART_BYTES", "30000")
    make_model("in.safetensors")


def converted(name="m.gguf", source="in.safetensors", **options):
    package.convert(source, f"{fresh('out')}/{name}", **options)
    return contents("out")


class Repeating(Executor):
    """Runs each call at once from its pickled form, and all earlier ones again now and then."""

    def __init__(self, before=lambda count: None):
        self.calls = []
        self.before = before

    def submit(self, function, *arguments):
        self.calls.append(pickle.dumps((function, arguments)))
        future = Future()
        try:
            self.before(len(self.calls))
            for call in self.calls[::7] + self.calls[-1:]:
                function, arguments = pickle.loads(call)
                result = function(*arguments)
            future.set_result(result)
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.mark.parametrize(("name", "options"), OUTPUTS)
def test_threads_give_the_bytes_of_a_local_run(name, options):
    with ThreadPoolExecutor(3) as pool:
        assert converted(name, executor=pool, **options) == converted(name, **options)


def test_workers_join_experts_as_the_runtime_wants():
    Path("moe").mkdir()
    Path("moe/config.json").write_text('{"model_type": "qwen3_moe"}')
    random = np.random.default_rng(0)
    names = [
        f"model.layers.0.mlp.experts.{number}.{layer}_proj.weight"
        for number in range(3)
        for layer in ("gate", "up", "down")
    ]
    package.save("moe/", {name: random.standard_normal((64, 128), "f4") for name in names})
    right = converted("m/", "moe", format="mlx")
    assert len(package.load("out/m")) == 3
    assert converted("m/", "moe", format="mlx", executor=Repeating()) == right


def test_workers_get_the_importance_with_the_decisions():
    random = np.random.default_rng(0)
    name = "blk.0.ffn_up_exps.weight"
    package.save("in.gguf", {name: random.standard_normal((4, 32, 256), "f4")})
    sums = {f"{name}.in_sum2": random.random((4, 256), "f4") ** 4}
    counts = {f"{name}.counts": np.ones((4, 1), "f4")}
    package.save("imatrix.gguf", sums | counts, {"general.type": "imatrix"})
    options = {"source": "in.gguf", "format": "q4_k", "imatrix": "imatrix.gguf"}
    right = converted(**options)
    whole = package.load("in.gguf")[name].to("q4_k", importance=sums[f"{name}.in_sum2"])
    assert np.array_equal(package.load("out/m.gguf")[name], whole)
    executor = Repeating(lambda count: count == 1 and os.remove("imatrix.gguf"))
    assert converted(executor=executor, **options) == right


def test_calls_are_small_and_may_run_again_even_too_late():
    executor = Repeating()
    right = converted("m.tfmt", format="q4_0")
    assert converted("m.tfmt", format="q4_0", executor=executor) == right
    assert len(executor.calls) > 5
    assert max(map(len, executor.calls)) < 2000
    function, arguments = pickle.loads(executor.calls[0])
    with pytest.raises(FileNotFoundError, match="all workers share"):
        function(*arguments)
    assert contents("out") == right


def test_a_failed_executor_leaves_parts_for_a_local_run():
    def fail(count):
        if count == 20:
            raise RuntimeError("the cluster is gone")

    right = converted()
    with pytest.raises(RuntimeError, match="cluster") as raised:
        converted(executor=Repeating(fail))
    assert "m.gguf.partial" in raised.value.__notes__[0]
    with pytest.warns(package.ConversionWarning, match="resumed"):
        package.convert("in.safetensors", "out/m.gguf")
    assert contents("out") == right


def test_a_workers_refusal_is_raised_and_leaves_nothing():
    package.save("in.safetensors", {"a": np.ones(99_000, "f4"), "b": np.full(9, 1e9, "f4")})
    with pytest.raises(ValueError, match="outside the range of f16"):
        converted("m.tfmt", dtype="f16", executor=Repeating())
    assert os.listdir("out") == []


def test_a_worker_refuses_an_input_that_has_changed():
    make_model("new.safetensors", seed=1)
    executor = Repeating(
        lambda count: count == 1 and os.replace("new.safetensors", "in.safetensors")
    )
    with pytest.raises(OSError, match="the input has changed"):
        converted(executor=executor)
    with pytest.raises(TypeError, match="get_executor"):
        converted(executor=4)


def test_forked_workers_read_a_url(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as server, ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        assert converted(source=f"{server.url}/in.safetensors", executor=pool) == converted()


def test_new_processes_in_another_folder_get_a_users_encoding():
    # Another process defines the name, so that the other tests never draw it from the registry.
    code = """if True:
        import concurrent.futures, multiprocessing, os, tfmt
        text = "tile 1x* 4; field s f32 @0; tile 1x1 1; field q s8 @0; code q; scale s"
        options = {"format": tfmt.register_encoding("own_rows", text), "set": "card=@card.txt"}
        spawn = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(2, spawn, os.chdir, ["/"]) as pool:
            tfmt.convert("in.safetensors", "a.tfmt", executor=pool, **options)
        tfmt.convert("in.safetensors", "b.tfmt", **options)"""
    Path("card.txt").write_text("text")
    subprocess.run([sys.executable, "-c", code], check=True)
    assert Path("a.tfmt").read_bytes() == Path("b.tfmt").read_bytes()
    assert package.load("a.tfmt")["layers.0.up.weight"].format.name == "own_rows"


@mock.patch.dict(os.environ)  # Dask sets OMP_NUM_THREADS for every later child of this process.
def test_a_dask_cluster_loses_one_of_two_workers():
    import distributed

    make_model("in.safetensors", layers=10)
    right = converted("m.tfmt", format="q4_k")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        killed = threading.Event()

        def progress(done, total):
            if 0 < done < total and not killed.is_set():
                killed.set()
                os.kill(victim, signal.SIGKILL)

        executor = client.get_executor()
        assert converted("m.tfmt", format="q4_k", executor=executor, progress=progress) == right
    assert killed.is_set()
