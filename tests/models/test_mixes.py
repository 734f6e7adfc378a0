"""Choosing each tensor's type by a preset, by another file, or for a size."""

import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from imatrices import importances, save_imatrix, save_model, types_in

import tfmt as package


def file_type(path):
    return gguf.LlamaFileType(gguf.GGUFReader(path).fields["general.file_type"].contents()).name


def test_a_preset_gives_its_types_and_its_label_and_globs_override_it(tfmt):
    save_model("a.gguf", layers=8)
    rules = ["--format=blk.1.*=q8_0", "--format=blk.2.attn_q.*=keep", "--dtype=*.4.ffn_up.*=bf16"]
    tfmt("convert", "a.gguf", "b.gguf", "--mix", " q4_k_m", *rules)
    types = types_in("b.gguf")
    downs = " ".join(types[f"blk.{layer}.ffn_down.weight"] for layer in range(8))
    assert downs == "q6_k q8_0 q4_k q6_k q4_k q4_k q6_k q6_k"
    others = ("output", "token_embd", "output_norm", "blk.2.attn_q", "blk.4.ffn_up")
    assert [types[f"{name}.weight"] for name in others] == ["q6_k", "q4_k", "f32", "f16", "bf16"]
    assert file_type("b.gguf") == "MOSTLY_Q4_K_M"


def test_rows_that_no_block_fits_get_f16(tfmt):
    package.save("a.gguf", {"blk.0.ffn_up.weight": np.ones((4, 48), "f4")})
    assert "gets f16" in tfmt.run("convert", "a.gguf", "b.gguf", "--mix", "Q4_K_M").stderr
    assert types_in("b.gguf") == {"blk.0.ffn_up.weight": "f16"}


def test_another_files_choice_is_copied(tfmt):
    save_model("a.gguf", layers=3)
    rules = ["--format=*attn_k*=iq4_nl", "--dtype=output.weight=bf16", "--exclude=blk.2.ffn_up*"]
    tfmt("convert", "a.gguf", "theirs.gguf", "--mix", "Q3_K_L", *rules)
    result = tfmt.run("convert", "a.gguf", "b.gguf", "--mix", "theirs.gguf")
    assert "'blk.2.ffn_up.weight' stays f16" in result.stderr
    assert types_in("b.gguf") == types_in("theirs.gguf") | {"blk.2.ffn_up.weight": "f16"}
    assert file_type("b.gguf") == "MOSTLY_Q3_K_L"


def test_a_type_that_cannot_be_written_is_refused_unless_a_glob_replaces_it(tfmt):
    save_model("a.gguf")
    command = ["convert", "a.gguf", "b.gguf", "--mix"]
    assert "IQ3_M needs the type iq3_s" in tfmt.error(2, *command, "IQ3_M")
    grid = package.frombuffer(bytearray(16 * 66), (16, 256), "f32", "iq2_xxs")
    package.save("theirs.gguf", {"blk.0.attn_q.weight": grid})
    assert "'blk.0.attn_q.weight': the mix gives it the type iq2_xxs" in tfmt.error(
        1, *command, "theirs.gguf"
    )
    tfmt(*command, "theirs.gguf", "--format", "blk.0.attn_q.*=q2_k")


@pytest.mark.parametrize(
    ("status", "arguments", "message"),
    [
        (2, "b.gguf --mix Q4_K_X", "one of Q2_K_S, Q2_K"),
        (2, "b.gguf --format Q4_K_M", "--mix Q4_K_M"),
        (2, "b.gguf --mix Q4_K_M --format q8_0", "give the rule a glob"),
        (2, "b.gguf --mix Q4_K_M --size 1MB", "give one of them"),
        (2, "b.gguf --size big", "is not a size"),
        (2, "b.safetensors --mix Q4_K_M", "only a .gguf or a .tfmt file"),
        (1, "b.gguf --mix absent.gguf", "No such file"),
        (1, "b.gguf --mix Q4_0 --only *norm*", "no matrix"),
    ],
)
def test_mistakes_are_refused(tfmt, status, arguments, message):
    save_model("a.gguf")
    assert message in tfmt.error(status, "convert", "a.gguf", *arguments.split())


@pytest.mark.parametrize("output", ["b.gguf", "b.tfmt"])
@pytest.mark.parametrize("columns", [256, 96])
def test_a_size_is_met_and_a_larger_one_loses_less(tfmt, columns, output):
    save_imatrix("i.gguf", importances(save_model("a.gguf", columns=columns, rows=128, experts=2)))
    command = ["convert", "a.gguf", output, "--imatrix", "i.gguf", "--size"]
    least = int(re.search(r"can be met is (\d+)", tfmt.error(1, *command, "1kB"))[1])
    assert "can be met" in tfmt.error(1, *command, least - 1)
    losses = []
    for size in (least, least * 5 // 4, least * 7 // 4):
        plan = tfmt.json(*command, size, "--dry-run")
        tfmt(*command, size)
        assert 0.97 * size < plan["total_bytes"] == Path(output).stat().st_size <= size
        written = tfmt.tensors(output)
        assert all(written[each["name"]]["format"] == each["format"] for each in plan["tensors"])
        report = package.diff("a.gguf", output, imatrix="i.gguf")
        losses.append(sum(each.estimated_loss for each in report.differences))
    assert losses[0] > 1.5 * losses[1] > 2.25 * losses[2]
    tfmt(*command, "1GB")
    assert package.diff("a.gguf", output).equal


def test_a_size_loses_less_than_the_preset_of_that_size(tfmt):
    save_imatrix("i.gguf", importances(save_model("a.gguf", layers=8)))

    def loss(output, **choice):
        with pytest.warns(package.ConversionWarning, match="lacks 1"):
            package.convert("a.gguf", output, imatrix="i.gguf", exclude=["token*"], **choice)
        report = package.diff("a.gguf", output, imatrix="i.gguf", exclude=["token*"])
        return sum(each.estimated_loss for each in report.differences)

    preset = loss("b.gguf", mix="Q4_K_M")
    assert loss("c.gguf", size=Path("b.gguf").stat().st_size) < 0.9 * preset


def test_a_size_counts_what_globs_choose_and_spares_what_is_easy(tfmt):
    tensors = save_model("a.gguf")
    tensors["blk.0.ffn_up.weight"] = np.zeros((16, 256), "f2")
    package.save("c.gguf", tensors, typed_metadata=package.load("a.gguf").typed_metadata)
    package.convert("c.gguf", "b.gguf", size="0.05 MB", format="blk.1.attn_q.weight=keep")
    types = types_in("b.gguf")
    assert (types["blk.1.attn_q.weight"], types["blk.0.ffn_up.weight"]) == ("f16", "q2_k")
    assert 48_000 < Path("b.gguf").stat().st_size <= 50_000
