"""Converts each architecture by bare rules and by the manual's recipes, and runs the result.

A result must have the logits of the model with tfmt's decoded values, and those must be near the
original's. The only other outcome is a refusal that REFUSED lists.
"""

import functools
from pathlib import Path

import pytest

from .architectures import ARCHITECTURES
from .judges import distance, mlx_logits, transformers_logits

# The steps of each conversion. A step is the arguments of one command.
FOR_TRANSFORMERS = {
    "f16": [("--dtype", "f16")],
    "compressed_tensors": [("--format", "compressed_tensors")],
    "recipe": [("--format", "*_proj.weight=compressed_tensors(group_size=64)")],
    "fp8_blocks": [("--format", "fp8_blocks")],
    "fp8_rows": [("--format", "fp8_blocks(rows=1,columns=-1)")],
    "gptq": [("--format", "gptq")],
    "awq": [("--format", "awq")],
}
FOR_MLX = {
    "f16": [("--dtype", "f16")],
    "mlx": [("--format", "mlx")],
    "recipe": [("--format", "gptq"), ("--format", "mlx(bits=4,group_size=128)")],
}

# The recipe's glob matches no tensor of these, so it is no cell of theirs.
NO_PROJ = {"gpt_neox", "bert", "modernbert", "t5", "vit"}
# mlx-lm does not load these as transformers saves them.
NOT_IN_MLX = {"gpt2", "opt", "llama4_text", "gpt_oss", "bert", "modernbert", "t5", "vit"}

PACKED = {"compressed_tensors", "gptq", "awq"}
REFUSED = {
    "gpt2": set(FOR_TRANSFORMERS) - {"f16", "gptq"},
    "modernbert": PACKED,
    "t5": PACKED,
    "vit": {"gptq"},
}

TRANSFORMERS_CELLS = [
    (name, column)
    for name in ARCHITECTURES
    for column in FOR_TRANSFORMERS
    if column != "recipe" or name not in NO_PROJ
]
MLX_CELLS = [
    (name, column) for name in ARCHITECTURES for column in FOR_MLX if name not in NOT_IN_MLX
]

original_logits = functools.cache(transformers_logits)


def convert(tfmt, source, steps):
    for number, arguments in enumerate(steps):
        tfmt("convert", source, f"step{number}/", *arguments)
        source = Path(f"step{number}")
    return source


def check(tfmt, original, converted, judge):
    tfmt("convert", converted, "decoded/", "--dtype", "f32")
    decoded = transformers_logits(Path("decoded"))
    assert distance(decoded, original_logits(original)) < 0.6
    wanted = decoded if judge is transformers_logits else judge(Path("decoded"))
    assert distance(judge(converted), wanted) < 0.02


@pytest.mark.parametrize(("name", "column"), TRANSFORMERS_CELLS)
def test_transformers_runs_it(tfmt, tiny_model, name, column):
    steps = FOR_TRANSFORMERS[column]
    if column in REFUSED.get(name, ()):
        assert "--allow unloadable" in tfmt.error(1, "convert", tiny_model(name), "a/", *steps[0])
        assert not Path("a").exists()
    else:
        check(tfmt, tiny_model(name), convert(tfmt, tiny_model(name), steps), transformers_logits)


@pytest.mark.parametrize(("name", "column"), MLX_CELLS)
def test_mlx_runs_it(tfmt, tiny_model, name, column):
    check(tfmt, tiny_model(name), convert(tfmt, tiny_model(name), FOR_MLX[column]), mlx_logits)


@pytest.mark.parametrize("name", sorted(NOT_IN_MLX))
def test_mlx_does_not_take_the_models_that_it_is_spared(tiny_model, name):
    with pytest.raises((ValueError, TypeError, KeyError)):
        mlx_logits(tiny_model(name))


def test_nine_cells_in_ten_run():
    refused = [column for name, column in TRANSFORMERS_CELLS if column in REFUSED.get(name, ())]
    assert len(refused) <= 0.1 * len(TRANSFORMERS_CELLS)
