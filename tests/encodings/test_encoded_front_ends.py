"""Encodings from Python and the command line."""

import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT
from samples import ENCODINGS, weights

import tfmt as package


@pytest.mark.parametrize("format", ENCODINGS)
def test_every_built_in_encoding_keeps_the_contract(format):
    package.check_format(format)


def test_only_naming_an_encoding_quantizes():
    q = package.asarray(weights(8, 64)).astype("bf16").to("Q4_0")
    assert (q.dtype, q.format, q.nbytes) == ("f32", "q4_0", 8 * 2 * 18)
    plain = (q + 0, q.astype("f32"), q.to(dtype="f32"), package.asarray(q, "f32"), q.astype("f16"))
    assert {each.format.name for each in plain} == {"strided"}
    assert package.quantize(q, "s8", axis=0).format == "strided"
    np.testing.assert_array_equal(np.from_dlpack(q), np.asarray(q))
    with pytest.raises(BufferError):
        memoryview(q)
    with pytest.raises(ValueError, match="change other values"):
        q[[0, 1], [0, 1]] = 0
    with pytest.raises(ValueError, match="neighbours"):
        q[0, 0] = 0


def test_views_copies_and_pickles_keep_the_codes():
    q = package.asarray(weights(8, 256)).to("q4_k")
    rows = np.frombuffer(q.raw(), np.uint8).reshape(8, -1)
    order = [3, 1, 2, -1]
    assert q[order].raw() == rows[order].tobytes()
    assert q[::-3].raw() == q[::-3].copy().raw() == rows[::-3].tobytes()
    assert package.concatenate([q[4:], q[:4]]).raw() == np.roll(rows, 4, 0).tobytes()
    for view in (q, q.T, q[2:5]):
        again = pickle.loads(pickle.dumps(view))
        assert again.format == "q4_k"
        np.testing.assert_array_equal(np.asarray(again), np.asarray(view))
    with pytest.raises(ValueError, match=r"cuts a block.*f32"):
        q[:, :100].copy()
    assert "q4_k" in repr(q)


def test_a_built_in_name_has_one_meaning_but_old_files_keep_their_own(tfmt):
    with pytest.raises(ValueError, match="already a format"):
        package.register_encoding("q4_0", "tile 1x1 1; field q s8 @0; code q")
    # Release 1.1 let a program register that name, and wrote this file with it.
    theirs = package.load(ROOT / "tests/release/v1.1/namesake.tfmt")["w"]
    assert (theirs.format.name, theirs.nbytes) == ("q4_0", 64)
    assert np.array_equal(theirs, np.arange(64).reshape(2, 32))
    with pytest.raises(ValueError, match="not the built-in encoding of that name"):
        package.save("a.gguf", {"w": theirs})
    with pytest.raises(ValueError, match="although they have one name"):
        package.concatenate([theirs, theirs.astype("f32").to("q4_0")])


def test_a_format_and_a_dtype_in_each_others_place_are_explained(tfmt, model):
    with pytest.raises(TypeError, match=r"is a format and not a dtype.*\.to\(format\)"):
        package.quantize(weights(2, 32), package.Format("q4_0"))
    assert "(--dtype)" in tfmt.error(2, "convert", "model.safetensors", "a.tfmt", "--format", "f32")


def test_casting_the_vectors_of_a_gguf_file_is_skipped(tfmt):
    package.save("a.gguf", {"w": weights(2, 32), "a_norm": weights(32)})
    cast = ("convert", "a.gguf", "b.gguf", "--dtype", "f16")
    assert "'a_norm' stays f32" in tfmt.run(*cast).stderr
    assert tfmt.run(*cast, "--dtype", "*norm*=keep").stderr == ""
    tfmt("convert", "b.gguf", "c.gguf", "--dtype", "f32")
    assert "only in dtype" in tfmt.run("diff", "b.gguf", "c.gguf").stderr
    tfmt("diff", "b.gguf", "c.gguf", "--tolerance", "0")


def test_a_users_encoding_needs_no_compiler_and_its_file_no_code(tmp_path):
    script = f"""if True:
        import numpy as np, tfmt
        tfmt.register_encoding("own", "tile 1x* 4; field s f32 @0; tile 1x1 1; field q s8 @0;"
                                      "code q; scale s")
        q = tfmt.asarray(np.float32([[127, -3, 5], [0, 254, 2]])).to("own")
        tfmt.save({str(tmp_path / "a.tfmt")!r}, {{"q": q}})"""
    subprocess.run([sys.executable, "-c", script], check=True)
    q = package.load(tmp_path / "a.tfmt")["q"]
    assert np.asarray(q).tolist() == [[127, -3, 5], [0, 254, 2]]
    assert np.asarray(q.field("s")).tolist() == [[1], [2]]
    with pytest.raises(ValueError, match="overlaps"):
        package.register_encoding("bad", "tile 1x2 1; field q u4 @0 k(2:2); code q")


def test_planes_are_checked_against_the_format():
    q = package.asarray(weights(16, 256)).to("gptq")
    planes = {name: np.asarray(q.plane(name)) for name in q.format.encoding.planes}
    assert [each.shape for each in planes.values()] == [(32, 16), (2, 2), (2, 16)]
    assert package.from_planes(planes, q.shape, "gptq").raw() == q.raw()
    with pytest.raises(ValueError, match=r"plane qweight .* is s32 \[32,16\], not s32 \[16,32\]"):
        package.from_planes(planes | {"qweight": planes["qweight"].T}, q.shape, "gptq")


@pytest.fixture
def matrices(tfmt):
    arrays = {
        "a": weights(8, 256),
        "b": weights(16, 512),
        "odd": weights(4, 50),
        "bias": weights(256),
    }
    package.save("m.safetensors", arrays)
    return arrays


def test_convert_quantizes_matrices_and_says_what_it_left(tfmt, matrices):
    result = tfmt.run("convert", "m.safetensors", "q.tfmt", "--format", "q4_k", "--dtype", "f16")
    assert "'odd' gets f16, because the blocks of q4_k do not fit" in result.stderr
    found = {name: (t["format"], t["dtype"]) for name, t in tfmt.tensors("q.tfmt").items()}
    plain, encoded = ("strided", "f16"), ("q4_k", "f32")
    assert found == {"a": encoded, "b": encoded, "odd": plain, "bias": plain}
    assert "4.5" in tfmt("inspect", "q.tfmt")
    tfmt("diff", "m.safetensors", "q.tfmt", "--tolerance", "0.08")
    tfmt("convert", "m.safetensors", "k.tfmt", "--format", "q4_k", "--dtype", "a=keep")
    assert tfmt.tensors("k.tfmt")["a"]["format"] == "strided"
    assert package.load("m.safetensors", "q4_k")["b"].raw() == package.load("q.tfmt")["b"].raw()


def test_convert_loses_nothing_unless_it_is_allowed(tfmt, matrices):
    tfmt("convert", "m.safetensors", "q.tfmt", "--only", "[ab]", "--format", "q4_0")
    tfmt("convert", "q.tfmt", "r.tfmt", "--variant", "q4_0_8x8")
    tfmt("convert", "r.tfmt", "s.safetensors", "--dtype", "f32")
    for other in ("r.tfmt", "s.safetensors"):
        tfmt("diff", "q.tfmt", other)
    assert "--dtype f32" in tfmt.error(1, "convert", "q.tfmt", "s.safetensors")
    assert "--requantize" in tfmt.error(1, "convert", "q.tfmt", "k.tfmt", "--format", "q4_k")
    tfmt("convert", "q.tfmt", "k.tfmt", "--format", "q4_k", "--requantize")
    in_place = ("convert", "k.tfmt", "k.tfmt", "--format", "q2_k", "--requantize")
    assert "--allow overwrite" in tfmt.error(1, *in_place)
    tfmt("pack", "q.tfmt", "p.tfmt", "--for", "onednn")
    assert tfmt.tensors("p.tfmt")["a"]["format"] == "q4_0"


def test_scales_can_be_f16(tfmt, matrices):
    tfmt("convert", "m.safetensors", "q.tfmt", "--dtype", "b=s4(group_size=32,scale_dtype=f16)")
    assert tfmt.tensors("q.tfmt")["b"]["bits_per_weight"] == 4.5
    q = package.load("q.tfmt")["b"]
    steps = np.repeat(np.asarray(q.quantization.scales, np.float32), 32, 1)
    assert np.all(np.abs(np.asarray(q) - matrices["b"]) <= steps * 0.5001)


def test_layout_draws_a_block(tfmt):
    text = tfmt("layout", "q4_k", "--draw")
    assert "4.5 bits per weight" in text
    assert "q[0] q[32]" in text
    panel = tfmt.json("layout", "int4_panel", "--plugin", BUILD / "lib/libint4_panel.so")
    assert panel["encoding"]["fields"] == ["bias", "s", "q"]


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ipow", "ifloordiv", "imod"])
def test_an_in_place_operator_never_quantizes_again(name):
    q = package.asarray(weights(8, 256)).to("q4_k")
    before = q.raw()
    for target in (q, q[2:4]):
        with pytest.raises(ValueError, match=r"q4_k would quantize .* q\[\.\.\.\] = q \+ x"):
            getattr(operator, name)(target, 1)
    assert q.raw() == before
    expected = (q + 1).to("q4_k").raw()
    q[...] = q + 1
    assert q.raw() == expected
