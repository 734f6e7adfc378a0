"""Converting and comparing with an importance matrix."""

from pathlib import Path

import numpy as np
import pytest
from imatrices import importances, save_imatrix, save_model
from safetensors.numpy import save_file

import tfmt as package

DOWN = "blk.1.ffn_down.weight"


def weighed(values, format, importance):
    return np.asarray(package.asarray(values).to(format, importance=importance))


@pytest.mark.parametrize("output", ["b.gguf", "b.tfmt"])
@pytest.mark.parametrize("form", ["i.gguf", "i.dat"])
def test_both_forms_weigh_each_expert_and_are_recorded(tfmt, form, output):
    tensors = save_model("a.gguf", experts=3)
    entries = importances(tensors)
    del entries["blk.0.attn_k.weight"]
    save_imatrix(form, entries)
    result = tfmt.run("convert", "a.gguf", output, "--format", "q4_0", "--imatrix", form)
    assert "lacks 3 of the 16 tensors" in result.stderr
    ours = package.load(output)
    for name in ("blk.0.attn_q.weight", "blk.1.ffn_up_exps.weight"):
        np.testing.assert_array_equal(ours[name], weighed(tensors[name], "q4_0", entries[name]))
    lacking = "blk.0.attn_k.weight"
    assert ours[lacking].raw() == package.asarray(tensors[lacking]).to("q4_0").raw()
    record = {"file": form, "dataset": "words.txt", "entries_count": 14, "chunks_count": 4}
    assert {key: ours.typed_metadata[f"quantize.imatrix.{key}"] for key in record} == record


def test_the_output_layer_follows_its_norm_unless_it_was_measured(tfmt):
    tensors = save_model("a.gguf", tied=True)
    table, gains = tensors["token_embd.weight"], tensors["output_norm.weight"]
    tfmt("convert", "a.gguf", "b.gguf", "--mix", "Q4_K_M")
    wanted = weighed(table, "q6_k", (gains * gains) ** 2)
    np.testing.assert_array_equal(package.load("b.gguf")["token_embd.weight"], wanted)
    tfmt("convert", "a.gguf", "c.gguf", "--mix", "Q8_0")
    plain = package.asarray(table).to("q8_0")
    assert package.load("c.gguf")["token_embd.weight"].raw() == plain.raw()
    save_imatrix("i.gguf", {"output.weight": gains[None, ::-1].copy()})
    tfmt("convert", "a.gguf", "d.gguf", "--mix", "Q4_K_M", "--imatrix", "i.gguf")
    wanted = weighed(table, "q6_k", gains[::-1])
    np.testing.assert_array_equal(package.load("d.gguf")["token_embd.weight"], wanted)


@pytest.mark.parametrize("format", ["mlx", "compressed_tensors(group_size=64)", "gptq"])
def test_it_serves_a_folder(tfmt, format):
    tensors = save_model("a.gguf", rows=32)
    entries = importances(tensors)
    save_imatrix("i.gguf", entries)
    names = {
        "model.layers.1.mlp.down_proj.weight": DOWN,
        "model.layers.0.self_attn.o_proj.weight": "blk.0.attn_output.weight",
    }
    Path("in").mkdir()
    Path("in/config.json").write_text('{"model_type": "llama"}')
    save_file({own: tensors[name] for own, name in names.items()}, "in/model.safetensors")
    package.convert("in", "out/", format=format, imatrix=Path("i.gguf"))
    ours = package.load("out")
    assert ours.metadata["quantize.imatrix.entries_count"] == "14"
    for own, name in names.items():
        wanted = weighed(tensors[name], ours[own].format, entries[name])
        np.testing.assert_array_equal(ours[own], wanted)


def test_lone_experts_take_their_rows_and_side_towers_none(tfmt):
    tensors = save_model("a.gguf", experts=3)
    entries = importances(tensors)
    save_imatrix("i.dat", entries)
    stack = "blk.1.ffn_down_exps.weight"
    expert, tower = "model.layers.1.moe.experts.2.w2.weight", "vision.layers.0.attn.q_proj.weight"
    save_file({expert: tensors[stack][2], tower: tensors[stack][0]}, "a.safetensors")
    result = tfmt.run("convert", "a.safetensors", "b.tfmt", "--format=q4_1", "--imatrix=i.dat")
    assert f"lacks 1 of the 2 tensors that are quantized: '{tower}'" in result.stderr
    wanted = weighed(tensors[stack][2], "q4_1", entries[stack][2])
    np.testing.assert_array_equal(package.load("b.tfmt")[expert], wanted)


@pytest.mark.parametrize("form", ["i.gguf", "i.dat"])
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"blk.9.other.weight": np.ones((1, 256), "f4")}, "fits no tensor"),
        ({DOWN: np.ones((1, 128), "f4")}, "has 128 numbers, but the tensor has 256 columns"),
        ({DOWN: np.ones((2, 256), "f4")}, "has 512 numbers"),
        ({DOWN: np.full((1, 256), np.nan, "f4")}, "must be finite"),
    ],
)
def test_a_matrix_that_does_not_fit_is_refused(tfmt, form, entries, message):
    save_model("a.gguf")
    save_imatrix(form, entries)
    for choice in ("--mix=Q4_0", "--size=80kB"):
        assert message in tfmt.error(1, "convert", "a.gguf", "b.gguf", choice, "--imatrix", form)
    assert not Path("b.gguf").exists()


def test_a_file_that_is_no_matrix_or_has_no_effect_is_refused(tfmt):
    save_imatrix("i.dat", importances(save_model("a.gguf")))
    command = ["convert", "a.gguf", "b.gguf", "--imatrix"]
    assert "has no effect" in tfmt.error(1, *command, "i.dat", "--dtype=bf16")
    assert "no tensor named *.in_sum2" in tfmt.error(1, *command, "a.gguf", "--mix=Q4_0")
    assert "No such file" in tfmt.error(1, *command, "absent.dat", "--mix=Q4_0")
    for data in (b"", b"some text", Path("i.dat").read_bytes()[:5000], b"\xff\xff\xff\x7f" * 9):
        Path("bad.dat").write_bytes(data)
        assert "cut short" in tfmt.error(1, *command, "bad.dat", "--mix=Q4_0")


def test_the_output_replaces_neither_the_matrix_nor_the_file_of_the_mix(tfmt):
    save_imatrix("i.gguf", importances(save_model("a.gguf")))
    tfmt("convert", "a.gguf", "b.gguf", "--mix=Q4_0")
    for output in ("i.gguf", "./b.gguf"):
        error = tfmt.error(1, "convert", "a.gguf", output, "--mix=b.gguf", "--imatrix=i.gguf")
        assert "--allow overwrite" in error


def test_diff_ranks_errors_by_their_columns(tfmt):
    tensors = save_model("a.gguf")
    entries = importances(tensors)
    save_imatrix("i.gguf", entries)
    idle = "blk.1.ffn_up.weight"
    changed = {name: values.copy() for name, values in tensors.items()}
    changed[idle][:, entries[idle].argmin()] += 1
    changed[DOWN][:, entries[DOWN].argmax()] += 0.25
    package.save("b.safetensors", changed)
    command = ["diff", "a.gguf", "b.safetensors"]
    assert tfmt.run(*command).stdout.splitlines()[1].startswith(idle)
    lines = tfmt.run(*command, "--imatrix", "i.gguf").stdout.splitlines()
    assert "estimated loss" in lines[0]
    assert lines[1].startswith(DOWN)
    worst, other = package.diff("a.gguf", "b.safetensors", imatrix="i.gguf").differences
    assert worst.name == DOWN
    assert worst.estimated_loss > 100 * other.estimated_loss > 0
    save_imatrix("i.dat", {"other": entries[DOWN]})
    assert "fits no tensor" in tfmt.error(1, *command, "--imatrix", "i.dat")
