"""A conversion that was stopped goes on from its finished parts."""

import os
import random
import re
import signal
import subprocess
import time
import warnings
from pathlib import Path

import pytest
from outputs import OUTPUTS, contents, flags_of, fresh, make_model

import tfmt as package

pytestmark = pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning")


@pytest.fixture(autouse=True)
def small_parts(tfmt, monkeypatch):
    monkeypatch.setenv("TFMT_PART_BYTES", "20000")
    make_model("in.safetensors")


def journal_size():
    try:
        return next(Path("out").glob("*.partial/tfmt-journal")).stat().st_size
    except (StopIteration, FileNotFoundError):
        return 0


def start(tfmt, name, options, **more):
    command = [tfmt.path, "convert", "in.safetensors", f"out/{name}", *flags_of(options)]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **more
    )


def stopped(tfmt, number=signal.SIGKILL, name="m.gguf", options=None):
    """Signals a conversion that has finished some parts, and returns what it printed."""
    for _ in range(100):
        fresh("out")
        Path("out", name).write_text("old")
        reset = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        with start(tfmt, name, options or {}, **reset) as process:
            while process.poll() is None and journal_size() < 200:
                pass
            process.send_signal(number)
            printed = process.communicate()[1]
        if Path("out", name).stat().st_size == 3:
            return printed
    raise AssertionError("the conversion always ended first")


def notes_of(source="in.safetensors", **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        package.convert(source, "out/m.gguf", **options)
    package.convert(source, f"{fresh('right')}/m.gguf", **options)
    assert contents("out") == contents("right")
    return " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(("name", "options"), OUTPUTS)
def test_runs_that_are_killed_at_random_give_the_bytes_of_an_unbroken_one(tfmt, name, options):
    chance = random.Random(name)
    fresh("out")
    began = time.perf_counter()
    start(tfmt, name, options).communicate()
    seconds = time.perf_counter() - began
    right = contents("out")
    kills = resumptions = 0
    while kills < 23 or not resumptions:
        fresh("out")
        status = None
        while status != 0:
            with start(tfmt, name, options) as process:
                time.sleep(chance.uniform(0, seconds * (1.2 if status is None else 2)))
                process.kill()
                printed = process.communicate()[1]
            status = process.returncode
            assert status in (0, -signal.SIGKILL), printed
            kills += status != 0
            # A model that is in place must be whole. Splits of one are not written over.
            if status != 0 and (first := next(Path("out").glob("m-00001-*.gguf"), None)):
                package.load(first)
                options = options | {"allow": "overwrite"}
        resumptions += "resumed from 'out/m" in printed
        assert contents("out") == right
        assert not [*Path("out").glob("*.partial"), *Path("out").glob(".*")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_names_the_parts_that_it_keeps(tfmt, number):
    assert "kept in 'out/m.gguf.partial'" in stopped(tfmt, number)
    assert sorted(os.listdir("out")) == ["m.gguf", "m.gguf.partial"]
    assert "resumed from 'out/m.gguf.partial'" in notes_of()


def test_an_exception_names_them_and_little_is_done_again(tfmt):
    make_model("in.safetensors", layers=12)
    fresh("out")
    reached = []

    def progress(done, total):
        reached.append(done)
        if 0 < done < total:
            raise KeyboardInterrupt

    def convert_until_stopped():
        for _ in range(100):
            package.convert("in.safetensors", "out/m.gguf", progress=progress)

    with pytest.raises(KeyboardInterrupt) as raised:
        convert_until_stopped()
    assert "m.gguf.partial" in raised.value.__notes__[0]
    number, unit = re.search(r"where ([\d.]+) (.)B", notes_of()).groups()
    assert float(number) * {"k": 1e3, "M": 1e6}[unit] > 0.99 * reached[-1] - 16 * 20_000


def change_input():
    before = os.stat("in.safetensors")
    with open("in.safetensors", "r+b") as file:
        file.seek(9000)
        file.write(b"\1\1")
    os.utime("in.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_parts():
    os.truncate(next(Path("out").glob("*.partial/tfmt-parts-*")), 100)


@pytest.mark.parametrize(
    ("change", "options"),
    [(change_input, {}), (cut_parts, {}), (int, {"dtype": "f16"}), (int, {"allow": "values"})],
)
def test_a_change_starts_again(tfmt, change, options):
    stopped(tfmt)
    change()
    assert "started again" in notes_of(**options)


def test_a_journal_that_ends_in_garbage_is_read_up_to_there(tfmt):
    stopped(tfmt)
    with open("out/m.gguf.partial/tfmt-journal", "ab") as journal:
        journal.write((100).to_bytes(8, "little") + bytes(19))
    assert "resumed" in notes_of()


def test_a_small_conversion_removes_the_parts_of_another(tfmt):
    stopped(tfmt)
    assert not notes_of(only="*.norm.*")


@pytest.mark.parametrize("own", ["out/m.gguf.partial", "out/m.gguf.partial/notes"])
def test_a_users_file_of_that_name_is_left_alone(tfmt, own):
    Path(own).parent.mkdir(parents=True)
    Path(own).write_text("mine")
    result = tfmt.run("convert", "in.safetensors", "out/m.gguf")
    assert (result.returncode, Path(own).read_text()) == (0, "mine")
    assert "tfmt did not make it" in result.stderr
    tfmt("diff", "in.safetensors", "out/m.gguf")


def test_two_conversions_to_one_path_do_not_share_parts(tfmt):
    fresh("out")
    others = []

    def progress(done, total):
        if done == total and not others:
            others.append(tfmt.run("convert", "in.safetensors", "out/m.gguf", "--dtype", "f16"))

    package.convert("in.safetensors", "out/m.gguf", progress=progress)
    assert "in use by another conversion" in others[0].stderr
    tfmt("diff", "in.safetensors", "out/m.gguf")
    assert os.listdir("out") == ["m.gguf"]


def test_parts_inside_the_input_folder_are_not_copied(tfmt):
    make_model("model/")
    Path("model/out.partial").mkdir()
    Path("model/out.partial/tfmt-journal").write_text("tfmt journal")
    tfmt("convert", "model/", "model/out/")
    assert not list(Path("model").rglob("*.partial"))
