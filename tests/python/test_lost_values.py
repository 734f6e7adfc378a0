"""No value is lost without a word."""

import os
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import tfmt

pytestmark = pytest.mark.filterwarnings("error")
WEIGHTS = np.random.default_rng(0).standard_normal((6, 320), np.float32) / 50


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


CASTS = {
    "astype": lambda x, dtype: x.astype(dtype),
    "to": lambda x, dtype: x.to("ba", dtype=dtype),
}


@pytest.mark.parametrize("cast", CASTS.values(), ids=CASTS)
@pytest.mark.parametrize("quantized", [False, True])
def test_a_cast_in_memory_that_destroys_weights_says_how_to_quantize(cast, quantized):
    x = tfmt.quantize(WEIGHTS, "u4", group_size=32) if quantized else tfmt.asarray(WEIGHTS)
    for dtype in ("s8", "s4"):
        with pytest.warns(tfmt.ConversionWarning, match="quantize"):
            cast(x, dtype)
    cast(x, "bf16")


def test_whole_numbers_are_cast_in_silence():
    assert tfmt.asarray(np.array([-128.0, 3, 127])).astype("s8").tolist() == [-128, 3, 127]


def test_a_warning_that_is_an_error_leaves_the_old_file():
    Path("a.tfmt").write_text("old")
    with pytest.raises(tfmt.ConversionWarning, match="'b' stays f32"):
        tfmt.save("a.tfmt", {"w": WEIGHTS, "b": WEIGHTS[0]}, format="q8_0")
    assert Path("a.tfmt").read_text() == "old"


@pytest.mark.parametrize("key", [slice(144, 288), slice(None, None, -3), slice(7, 300, 50)])
def test_a_slice_of_groups_can_be_decoded_from_its_attributes(key):
    part = tfmt.quantize(WEIGHTS, "s4", group_size=32)[:, key]
    groups = part.quantization
    entry = (
        groups.group_origin + groups.group_step * np.arange(part.shape[1])
    ) // groups.group_size
    decoded = np.asarray(part.with_quantization(None)) * np.asarray(groups.scales)[:, entry]
    assert np.array_equal(decoded, np.asarray(part))


def test_an_extension_gives_its_type_of_file_or_a_refusal():
    for name, read in (("y.safetensors", load_file), ("y.NPZ", np.load), ("y.weights", tfmt.load)):
        with tfmt.ArchiveWriter(name) as writer:
            writer.add("w", WEIGHTS.T)
        assert np.array_equal(read(name)["w"], WEIGHTS.T)
    for name in ("y.onnx", "y.pt", "model.safetensors.index.json"):
        with pytest.raises(ValueError, match="tfmt"):
            tfmt.save(name, {"w": WEIGHTS})
        with pytest.raises(ValueError, match="tfmt"):
            tfmt.ArchiveWriter(name)
    assert len(os.listdir()) == 3


@pytest.mark.parametrize("file", ["a.tfmt", "a.npz", "a.safetensors"])
@pytest.mark.parametrize("options", [{}, {"map": False}, {"dtype": "f64"}, {"format": "ba"}])
def test_a_write_to_a_loaded_tensor_stays(file, options):
    tfmt.save(file, {"w": WEIGHTS})
    archive = tfmt.load(file, **options)
    archive["w"][0] = 5
    tfmt.save("b.tfmt", archive)
    assert archive["w"][0, 1] == tfmt.load("b.tfmt")["w"][0, 1] == 5
    assert archive.get_slice("w")[0, 1] == 5
    assert np.array_equal(tfmt.load(file)["w"], WEIGHTS)


@pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning")
@pytest.mark.parametrize("dtype", ["s8", "u4", "f8e4m3", "f8e5m2", "f4e2m1", "bf16"])
@pytest.mark.parametrize("value", [1000.7, -2.5, 3.7, 1e30])
def test_every_kind_of_assignment_casts_alike(dtype, value):
    tensors = [tfmt.zeros(3, dtype) for _ in range(5)]
    tensors[0][1:2] = value
    tensors[1][[1]] = value
    tensors[2][np.array([False, True, False])] = value
    tensors[3].flat[[1]] = value
    tensors[4].put([1], value)
    assert all(each.tolist() == tensors[0].tolist() for each in tensors)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8e4m3", "f8e5m2", "f32"])
def test_a_number_takes_the_tensors_dtype_in_a_comparison(dtype):
    x = tfmt.full(3, 0.1, dtype)
    assert (x == 0.1).tolist() == (x <= 0.1).tolist() == (x >= 0.1).tolist() == [True] * 3
    assert (x != 0.1).tolist() == (x < 0.1).tolist() == (x > 0.1).tolist() == [False] * 3
    assert (x == 1e30).tolist() == [False] * 3


def test_diff_is_exact_on_large_integers():
    tfmt.save("a.npz", {"n": np.array([2**62], "i8")})
    tfmt.save("b.tfmt", {"n": np.array([2**62 + 293], "i8")})
    (found,) = tfmt.diff("a.npz", "b.tfmt").differences
    assert (found.max_error, found.a, found.b) == (293, 2**62, 2**62 + 293)


def test_no_member_of_an_npz_leads_out_of_its_folder():
    names = ["../../up", "/abs/x", "__MACOSX/w", "a/../../b", "C:\\x", "..", "%2E%2E", "a/b", "x/"]
    with pytest.warns(tfmt.ConversionWarning, match="not safe in a zip file"):
        tfmt.save("a.npz", {name: np.array(i) for i, name in enumerate(names)})
    with zipfile.ZipFile("a.npz") as archive:
        for member in archive.namelist():
            assert Path(member.replace("\\", "/")).resolve().is_relative_to(Path.cwd())
    assert {name: x.item() for name, x in tfmt.load("a.npz").items()} == {
        name: i for i, name in enumerate(names)
    }
    assert np.load("a.npz")["a/b"] == 7


@pytest.mark.filterwarnings("ignore::tfmt.ConversionWarning")
@pytest.mark.parametrize(
    ("dtype", "peer"),
    [
        ("f8e4m3fnuz", ml_dtypes.float8_e4m3fnuz),
        ("f8e5m2fnuz", ml_dtypes.float8_e5m2fnuz),
        ("f8e8m0", ml_dtypes.float8_e8m0fnu),
        ("f4e2m1", ml_dtypes.float4_e2m1fn),
    ],
)
def test_the_small_floats_agree_with_ml_dtypes(dtype, peer):
    codes = np.arange(1 << tfmt.DType(dtype).bit_width, dtype="u1").view(peer)
    values = codes.astype("f4")
    raw = codes.tobytes() if len(codes) == 256 else bytes(range(0x10, 0x100, 0x22))
    assert np.array_equal(
        tfmt.frombuffer(raw, len(codes), dtype).astype("f32"), values, equal_nan=True
    )
    finite = np.sort(values[np.isfinite(values)])[1:]
    between = np.concatenate([finite[:-1] + np.diff(finite) * t for t in (0, 0.3, 0.5, 0.7)])
    got = tfmt.asarray(between).astype(dtype).astype("f32")
    assert np.array_equal(got, between.astype(peer).astype("f4"))
