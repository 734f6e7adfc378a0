"""ONNX's own test cases for single operators, from the installed package."""

import re
import warnings

import numpy as np
import onnx
from conftest import ROOT
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import tfmt
from tfmt import graph

# The manual's table is the list of what must pass.
SECTION = (ROOT / "docs/graph.md").read_text().split("## ONNX")[1].split("\n## ")[0]
SUPPORTED = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|.*", SECTION, re.MULTILINE))))
DTYPES = set(range(1, 25)) - {
    onnx.TensorProto.STRING,
    onnx.TensorProto.COMPLEX64,
    onnx.TensorProto.COMPLEX128,
}
NARROW = {"uint4": "u4", "int4": "s4", "float4_e2m1fn": "f4e2m1"}
# Some cases expect NumPy's random numbers. One counts what a window reaches past the padding, which
# the specification, ONNX Runtime and PyTorch do not.
LEFT_OUT = re.compile(
    r"test_training_dropout(?!_zero_ratio)|.*dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
# These run an operator's expansion and expect the operator's own rounding. So they may be off by
# two roundings of the number 1.
EXPANSIONS = re.compile(r"test_(logsoftmax_small_log_probability.*|attention.*fp16)_expanded")


def is_supported(case):
    model = case.model.graph
    ends = [*model.input, *model.output]
    return (
        {node.op_type for node in model.node} <= SUPPORTED
        and {end.type.tensor_type.elem_type for end in ends} <= DTYPES
        and not LEFT_OUT.match(case.name)
    )


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def as_tensor(array):
    """NumPy gives each 4-bit element a byte, so those go through f32."""
    if array.dtype.name in NARROW:
        return tfmt.asarray(array.astype("f4"), NARROW[array.dtype.name])
    return array


def check(case, path, constants):
    """With `constants`, all inputs but the first are initializers, as in most real models."""
    inputs, outputs = case.data_sets[0]
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    given = dict(zip((end.name for end in model.graph.input), map(as_array, inputs), strict=True))
    for name in list(given)[1:] if constants else []:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(given.pop(name)), name))
    onnx.save(model, path)
    imported = graph.import_onnx(path)
    ready = graph.Model(graph.optimize(imported) if constants else imported)
    results = ready.run({name: as_tensor(array) for name, array in given.items()})
    for ours, theirs in zip(results.values(), map(as_array, outputs), strict=True):
        theirs = np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (tfmt.asarray(as_tensor(theirs)).dtype, theirs.shape)
        ours = np.asarray(ours.astype("f32") if theirs.dtype.name in NARROW else ours)
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
        else:
            rtol = max(case.rtol, 2**-6 if theirs.dtype.name == "bfloat16" else 0)
            atol = 2 * np.finfo(theirs.dtype).eps if EXPANSIONS.match(case.name) else case.atol
            np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), rtol, atol)


def test_every_supported_case_passes_and_no_case_is_wrong(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    failures, passed = [], 0
    for case in cases:
        tensors = all(end.type.HasField("tensor_type") for end in case.model.graph.input)
        if not tensors or LEFT_OUT.match(case.name):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                check(case, tmp_path / "m.onnx", constants=False)
                check(case, tmp_path / "m.onnx", constants=True)
            passed += 1
        except (NotImplementedError, ValueError, AssertionError) as error:
            if is_supported(case) or isinstance(error, AssertionError):
                failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"{passed} of {len(cases)} pass")
    assert not failures, "\n".join(failures)
    assert passed >= sum(map(is_supported, cases)) > 900
