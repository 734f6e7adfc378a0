"""Python's conventions, and living in a process with threads, signals and little memory."""

import errno
import multiprocessing
import operator
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tfmt

STATUS = """
def status(key):
    lines = open("/proc/self/status").read().splitlines()
    return int(next(line for line in lines if line.startswith(key)).split()[1]) << 10
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for path in tmp_path.iterdir():
        path.unlink()


def run(code):
    program = "import numpy as np, tfmt\n" + STATUS + textwrap.dedent(code)
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment, timeout=300)


@pytest.mark.parametrize("work", ["x + x", "x.sum()", "tfmt.save('a.tfmt', {'x': x})"])
def test_python_exits_while_a_daemon_thread_works(work):
    run(f"""
        import threading
        x, started = tfmt.zeros(2_000_000, "f32"), threading.Event()
        def work():
            while True:
                {work}
                started.set()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """)


@pytest.mark.parametrize("file", ["a.tfmt", "a.safetensors", "a.npz"])
def test_ctrl_c_stops_a_save_and_the_old_file_stays(file):
    Path(file).write_text("old")
    run(f"""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        huge = np.broadcast_to(np.float32(1), (1 << 15, 1 << 15))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            tfmt.save({file!r}, {{"x": huge}})
        except KeyboardInterrupt:
            pass
    """)
    assert os.listdir() == [file]
    assert os.path.getsize(file) == 3


def test_an_archive_opens_again_in_a_spawned_worker():
    tfmt.save("a.tfmt", {"w": np.arange(3.0), "b": np.ones(1)})
    archive = tfmt.load("a.tfmt", dtype="f16", rename={"w": "weight"})
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        weight = pool.apply(operator.getitem, (archive, "weight"))
    assert (weight.dtype, weight.tolist()) == ("f16", [0, 1, 2])
    assert list(pickle.loads(pickle.dumps(tfmt.load(Path("a.tfmt").read_bytes())))) == ["w", "b"]


def test_an_os_error_has_its_number():
    tfmt.save("a.tfmt", {})
    for path, number in (("none/a.tfmt", errno.ENOENT), ("a.tfmt/b.npz", errno.ENOTDIR)):
        with pytest.raises(OSError, match=path.split("/")[0]) as saving:
            tfmt.save(path, {})
        with pytest.raises(OSError, match=path) as loading:
            tfmt.load(path)
        assert saving.value.errno == loading.value.errno == number


def test_from_dlpack_takes_the_standards_arguments():
    array = np.zeros(3)
    shared = tfmt.from_dlpack(array, copy=False, device="cpu")
    copied = tfmt.from_dlpack(array, copy=True, device=None)
    array[0] = 1
    assert (shared[0], copied[0]) == (1, 0)
    with pytest.raises(ValueError, match="cpu"):
        tfmt.from_dlpack(array, device="cuda")


def test_thousands_of_rules_each_reach_their_tensor():
    dtypes = {f"layer.{i}.w": ("f16", "f64")[i % 2] for i in range(4000)}
    tfmt.save("a.tfmt", {name: np.ones(1, "f4") for name in dtypes})
    assert {name: x.dtype for name, x in tfmt.load("a.tfmt", dtype=dtypes).items()} == dtypes


def test_an_expression_of_thousands_of_tensors():
    terms = [tfmt.Expr(tfmt.full(5, i, "f32")) for i in range(2048)]
    with pytest.raises(ValueError, match="may be 1000 operations deep"):
        sum(terms).evaluate()
    while len(terms) > 1:
        terms = list(map(operator.add, terms[::2], terms[1::2]))
    assert terms[0].evaluate().tolist() == [2047 * 1024] * 5


def test_slices_without_mapping_hold_their_own_size():
    run("""
        tfmt.save("a.tfmt", {"w": tfmt.zeros((5000, 4000), "f32")})
        rows = tfmt.load("a.tfmt", map=False).get_slice("w")
        rows[0:2]
        before = status("VmSize")
        held = [rows[i * 100 : i * 100 + 2] for i in range(40)]
        assert status("VmSize") - before < 100 << 20
    """)


@pytest.mark.parametrize("file", ["b.tfmt", "b.safetensors", "b.npz"])
def test_a_lazily_cast_model_is_saved_a_few_tensors_at_a_time(file):
    """The output has 384 MB, of which up to 64 MB are being made at once."""
    run(f"""
        tfmt.save("a.tfmt", {{str(i): tfmt.full(1 << 20, i, "f16") for i in range(48)}})
        archive = tfmt.load("a.tfmt", dtype="f64")
        open("/proc/self/clear_refs", "w").write("5")
        before = status("VmRSS")
        tfmt.save({file!r}, archive)
        assert status("VmHWM") - before < 192 << 20
        assert tfmt.load({file!r})["23"][5] == 23
    """)


def test_diff_releases_the_pages_that_it_has_read():
    run("""
        rows = {str(i): np.broadcast_to(np.float32(i), (2048, 1024)) for i in range(24)}
        tfmt.save("a.tfmt", rows)
        tfmt.convert("a.tfmt", "b.tfmt", dtype="s4(group_size=32)")
        open("/proc/self/clear_refs", "w").write("5")
        before = status("VmRSS")
        assert tfmt.diff("a.tfmt", "b.tfmt", tolerance=0.01).equal
        assert status("VmHWM") - before < 64 << 20
    """)


def test_the_environments_own_cpp_runtime_is_the_one_that_loads():
    own = Path(sys.base_prefix, "lib/libstdc++.so.6")
    if not own.exists():
        pytest.skip("this Python is not conda's")
    run(f"""
        import onnxruntime
        loaded = {{line.split()[-1] for line in open("/proc/self/maps") if "libstdc++" in line}}
        assert loaded == {{{str(own.resolve())!r}}}, loaded
    """)
