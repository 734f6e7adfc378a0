"""--define, and packing for PyTorch."""

import numpy as np
import pytest

import tfmt as package

PANEL = """# Four rows, with their sums.
tile 4x* 32
field sums s32 @0 n(4:32) = -sum q
field s f32 @128 n(4:32)
tile 4x1 4
field q s8 @0 n(4:8)
code q; scale s
"""


def weights(*shape):
    return package.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


@pytest.mark.parametrize("saved", [PANEL.encode(), PANEL.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_text_file_defines_an_encoding(saved, tfmt, tmp_path):
    (tmp_path / "Rows4.txt").write_bytes(saved)
    package.save(tmp_path / "a.npz", {"w": weights(8, 40)})
    tfmt("--define", "Rows4.txt", "convert", "a.npz", "b.tfmt", "--format", "rows4")
    tensor = package.load(tmp_path / "b.tfmt")["w"]
    assert tensor.format.kind == "rows4"
    assert package.allclose(tensor, weights(8, 40), atol=0.02)
    sums = np.asarray(tensor.field("q")).sum(1, keepdims=True)
    np.testing.assert_array_equal(tensor.field("sums"), -sums)
    twice = ["--define", "Rows4.txt"] * 2
    assert "sums[3,0]" in tfmt.run("layout", "rows4", "--draw", *twice).stdout


def test_python_takes_the_file_as_a_keyword(tmp_path):
    (tmp_path / "rows4_in_python.txt").write_text(PANEL)
    package.save(tmp_path / "a.npz", {"w": weights(8, 40)})
    for name in ("b.tfmt", "c.tfmt"):
        options = {"define": tmp_path / "rows4_in_python.txt", "format": "rows4_in_python"}
        package.convert(tmp_path / "a.npz", tmp_path / name, **options)
        assert package.load(tmp_path / name)["w"].format == "rows4_in_python"


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("q4_0.txt", PANEL.encode(), "is already a format; the format is named after the file"),
        ("my-panel.txt", PANEL.encode(), "only lower-case letters, digits and '_'"),
        ("panel.txt", PANEL.replace("4x1 4", "4x1 3").encode(), "field q: it reaches bit 24"),
        ("panel.txt", PANEL.encode("utf-16"), "save it as UTF-8"),
        ("panel.txt", b"#" * (5 << 20), "past the limit"),
        ("panel.txt", None, "No such file"),
    ],
    ids=["taken", "no name", "faulty", "UTF-16", "long", "absent"],
)
def test_a_file_that_defines_nothing_is_refused(name, contents, message, tfmt, tmp_path):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    result = tfmt.run("formats", "--define", name)
    assert result.returncode == 1
    assert f"cannot define a format from '{name}'" in result.stderr
    assert message in result.stderr


def test_packing_for_torch_changes_no_value_and_counts_what_stays(tfmt, tmp_path):
    tensors = {
        "embed_tokens.weight": weights(64, 64).to("q4_0"),
        "embed_positions.weight": weights(32, 64).to("q4_0"),
        "up.weight": weights(48, 1024).to("awq(group_size=512)"),
        "experts.weight": weights(2, 16, 96).to("q4_0"),
        "wide.weight": weights(16, 64).to("q8_0"),
        "odd.weight": weights(10, 64).to("q4_0"),
        "fine.weight": weights(16, 256).to("q3_k"),
        "norm.weight": weights(64),
    }
    package.save(tmp_path / "a.tfmt", tensors)
    result = tfmt.run("pack", "a.tfmt", "b.tfmt", "--for", "torch:avx2")
    for note in ("for looking up rows", "would change values", "multiple of 16", "fewer than 32"):
        assert note in result.stdout
    packed = package.load(tmp_path / "b.tfmt")
    assert {name: str(tensor.format) for name, tensor in packed.items()} == {
        name: str(tensor.format) for name, tensor in tensors.items()
    } | {
        "embed_tokens.weight": "torch_int4(group_size=32,isa=avx2)",
        "up.weight": "torch_int4(group_size=256,isa=avx2)",
        "experts.weight": "torch_int4(group_size=32,isa=avx2)",
    }
    assert all(package.array_equal(packed[name], tensors[name]) for name in tensors)
    in_bf16 = tfmt.run("pack", "a.tfmt", "b.tfmt", "--for", "torch", "--scale-dtype", "bf16")
    assert "scales of bf16 would change values" in in_bf16.stdout
    for wrong in (
        ["torch:neon"],
        ["torch", "--scale-dtype", "s8"],
        ["ggml:avx2", "--scale-dtype", "f16"],
        ["ggml:avx2", "--op", "*=conv"],
    ):
        assert tfmt.run("pack", "a.tfmt", "b.tfmt", "--for", *wrong).returncode == 2
