"""Inputs that a URL names. All servers are on loopback."""

import collections
import itertools
import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import fsspec
import pytest
from faulty_server import Server
from outputs import contents, fresh, make_model

import tfmt as package
from tfmt import _remote_errors

pytestmark = pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning")


@pytest.fixture
def server(tfmt, monkeypatch):
    monkeypatch.setenv("TFMT_PART_BYTES", "60000")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(_remote_errors, "_FIRST_PAUSE_SECONDS", 0.001)
    with Server() as running:
        yield running


def converted(source, name="m.gguf", **options):
    package.convert(source, f"{fresh('out')}/{name}", **options)
    return contents("out")


def command(*words):
    return subprocess.run([sys.executable, "-m", "tfmt", *words], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("saved", "source", "options"),
    [
        ("a b.safetensors", "a b.safetensors", {}),
        ("in.gguf", "in-00001-of-00003.gguf", {"format": "q8_0", "shard_size": 500_000}),
        ("in.tfmt", "in.tfmt", {"shard_size": 700_000}),
        ("in.npz", "in.npz", {"dtype": "f32"}),
        ("in/", "in/", {"shard_size": 700_000}),
        ("in/", "in", {"format": "gptq"}),
        ("in/", "in/model.safetensors.index.json", {"shard_size": 700_000}),
    ],
)
def test_each_type_of_input_gives_the_bytes_of_a_local_run(server, saved, source, options):
    make_model(saved, **options)
    right = converted(source, "m/", dtype="f16")
    assert converted(f"{server.url}/{source}", "m/", dtype="f16") == right
    assert not package.diff(source, f"{server.url}/{source}").differences


def test_any_file_system_of_fsspec_is_read(server):
    make_model("in/", shard_size=700_000)
    right = converted("in/", "m/", format="gptq")
    fsspec.filesystem("memory").put("in", "/models/in", recursive=True)
    shutil.make_archive("all", "tar", ".", "in")
    for url in ("memory://models/in", f"file://{os.getcwd()}/in", "tar://in::all.tar"):
        assert converted(url, "m/", format="gptq") == right


def test_only_what_is_needed_is_fetched_and_only_once(server):
    make_model("in.safetensors")
    data = Path("in.safetensors").read_bytes()
    header = 8 + int.from_bytes(data[:8], "little")
    url = f"{server.url}/in.safetensors"
    for words in (["inspect", url], ["convert", url, "m.gguf", "--format=q4_0", "--dry-run"]):
        assert "layers.2.up.weight" in command(*words).stdout
        assert sum(server.sent) <= header + 512
        server.sent.clear()
    converted(url, format="q4_0")
    assert sum(server.sent) <= len(data) + 512
    server.sent.clear()
    converted(url, only="layers.1.gate.weight")
    assert sum(server.sent) <= header + 512 + 32 * 256 * 2


def test_small_tensors_share_their_requests(server):
    package.save("in.tfmt", {f"w{i}": [float(i)] * 9 for i in range(300)})
    assert converted(f"{server.url}/in.tfmt") == converted("in.tfmt")
    assert len(server.sent) < 110


def test_pack_takes_a_url_and_the_plain_program_says_what_it_lacks(server, tfmt):
    make_model("in.gguf", format="q4_0")
    url = f"{server.url}/in.gguf"
    tfmt("pack", "in.gguf", "right.tfmt", "--for", "ggml:avx2")
    assert command("pack", url, "m.tfmt", "--for", "ggml:avx2").returncode == 0
    assert Path("m.tfmt").read_bytes() == Path("right.tfmt").read_bytes()
    assert "pip" in tfmt.error(2, "inspect", url)
    assert "is a URL" in tfmt.error(2, "convert", "in.gguf", url)


def test_a_file_that_is_read_only_in_part_leaves_no_connection_to_print(server):
    package.save("in.safetensors", {"w": package.zeros(8 << 20, "u8")})
    server.takes_ranges = False
    result = command("inspect", f"{server.url}/in.safetensors")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_server_that_drops_stalls_and_ignores_ranges(server, monkeypatch, takes_ranges):
    monkeypatch.setenv("TFMT_STALL_SECONDS", "0.5")
    make_model("in.safetensors")
    faults = itertools.chain(
        ["drop", "stall", None, 503, "drop", "stall"], itertools.cycle([None, None, "drop", 500])
    )
    server.takes_ranges = takes_ranges
    tries = collections.Counter()

    def fault(request):
        """Threads ask at once, so by chance one range could meet only faults."""
        start = request.headers.get("Range", "").partition("-")[0]
        tries[start] += 1
        return None if takes_ranges and tries[start] > 5 else next(faults)

    server.fault = fault
    right = converted("in.safetensors", format="q4_0")
    assert converted(f"{server.url}/in.safetensors", format="q4_0") == right
    assert sum(server.sent) < 12 * os.path.getsize("in.safetensors")


def fail_after(server, count, fault):
    server.sent.clear()
    server.fault = lambda request: fault if sum(server.sent) > count else None


def test_a_failed_read_is_resumed_even_with_a_new_signature(server):
    make_model("in.safetensors", layers=8)
    size = os.path.getsize("in.safetensors")
    right = converted("in.safetensors")
    server.query = "sig=first"
    fail_after(server, 0.7 * size, "drop")
    with pytest.raises(OSError, match=r"cannot read .*tried 8 times.* kept in 'out/m.gguf.part"):
        converted(f"{server.url}/in.safetensors?sig=first")
    server.query = "sig=second"
    fail_after(server, size, None)
    with pytest.warns(package.ConversionWarning, match="resumed"):
        package.convert(f"{server.url}/in.safetensors?sig=second", "out/m.gguf")
    assert contents("out") == right
    assert sum(server.sent) < 0.3 * size + 16 * 60_000


def test_an_input_that_has_no_version_is_not_resumed(server):
    make_model("in.safetensors")
    server.gives_tags = False
    with pytest.warns(package.ConversionWarning, match="cannot resume"):
        assert converted(f"{server.url}/in.safetensors") == converted("in.safetensors")
    fail_after(server, 1_500_000, 500)
    with pytest.raises(OSError, match="answers 500"):
        converted(f"{server.url}/in.safetensors")
    assert os.listdir("out") == []


@pytest.mark.parametrize("checks_tags", [True, False])
def test_an_input_that_changes_meanwhile_is_an_error(server, checks_tags):
    make_model("in.safetensors")
    make_model("new.safetensors", seed=1)
    server.checks_tags = checks_tags
    requests = itertools.count()
    server.fault = lambda _: (
        os.replace("new.safetensors", "in.safetensors") if next(requests) == 30 else None
    )
    with pytest.raises(package.DamagedFileError, match="changed while it was read"):
        converted(f"{server.url}/in.safetensors")
    assert os.listdir("out") == []


@pytest.mark.parametrize("fault", ["drop", 403, 404, 418, 500])
def test_no_secret_reaches_a_message_or_a_file(server, fault):
    make_model("in.safetensors")
    server.query = "sig=SECRET%2F1"
    url = f"http://user:SECRET@127.0.0.1:{server.server_port}/in.safetensors?{server.query}"
    for count in (-1, 1_500_000):
        fail_after(server, count, fault)
        with pytest.raises(OSError, match=r"127\.0\.0\.1:\d+/in\.safetensors'") as raised:
            converted(url)
        assert "SECRET" not in "".join(traceback.format_exception(raised.value))
    assert contents("out")
    assert "SECRET" not in repr(contents("out"))


def test_no_command_prints_a_secret(server):
    make_model("in.tfmt")
    server.query = "sig=SECRET"
    url = f"{server.url}/in.tfmt?{server.query}"
    for words in (["verify", url], ["diff", url, url], ["inspect", url, url, "--json"]):
        result = command(*words)
        assert result.returncode == (2 if words[0] == "inspect" else 0)
        assert "SECRET" not in result.stdout + result.stderr


def test_a_wrong_url_is_named_with_its_cause(server):
    with pytest.raises(FileNotFoundError, match=r"none\.gguf': it does not exist"):
        converted(f"{server.url}/none.gguf")
    with pytest.raises(ValueError, match="Protocol not known: nothing"):
        converted("nothing://a/b.gguf")
