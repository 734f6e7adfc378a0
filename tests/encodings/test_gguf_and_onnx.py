"""Encodings against the gguf package, ONNX's reference, and ONNX Runtime."""

import gguf
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference.ops import op_dequantize_packed
from samples import ENCODINGS, assert_same_bits, bytes_of, noise, weights

import tfmt

GGUF_TYPES = {
    kind.name.lower(): kind
    for kind in gguf.GGMLQuantizationType
    if kind.name.lower() in ENCODINGS and kind.name not in ("Q8_K", "Q1_0")
}


@pytest.fixture(params=tfmt.simd_targets())
def every_target(request):
    before = tfmt.simd_target()
    tfmt.set_simd_target(request.param)
    yield
    tfmt.set_simd_target(before)


@pytest.mark.usefixtures("every_target")
def test_random_bytes_decode_as_in_the_gguf_package():
    assert len(GGUF_TYPES) == 22
    for name, kind in GGUF_TYPES.items():
        tensor = noise(name, 24, 1024)
        with np.errstate(all="ignore"):
            assert_same_bits(tensor, gguf.dequantize(bytes_of(tensor).reshape(24, -1), kind))


@pytest.mark.parametrize(("name", "number"), [("q8_k", 15), ("q1_0", 41), ("q2_0", 42)])
def test_the_other_ggml_types_decode_as_in_onnx(name, number):
    tensor = noise(name, 8, 512)
    blocks = bytes_of(tensor).reshape(tensor.size // tensor.format.encoding.block_shape[1], -1)
    with np.errstate(all="ignore"):
        theirs = [op_dequantize_packed._decode_block(each.tobytes(), number) for each in blocks]
    assert_same_bits(tensor, np.reshape(theirs, (8, 512)))


@pytest.mark.usefixtures("every_target")
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq2_0"])
def test_quantizing_gives_the_bytes_of_the_gguf_package(name):
    values = weights(64, 1024) * np.logspace(-9, 3, 64, dtype=np.float32)[:, None]
    values[0], values[1], values[2] = 0, 3, np.round(weights(1024) * 4) / 2  # These have ties.
    values[3:9] = np.asarray(tfmt.asarray(weights(6, 1024)).astype("bf16"), np.float32)
    theirs = gguf.quantize(values, GGUF_TYPES[name])
    np.testing.assert_array_equal(bytes_of(tfmt.asarray(values).to(name)), theirs.ravel())


@pytest.mark.parametrize(
    ("parameters", "columns"),
    [
        ("bits=4,group_size=32", 96),
        ("bits=4,group_size=32,symmetric=false", 100),
        ("bits=4,group_size=128,zero_points=none", 256),
        ("bits=4,group_size=16,symmetric=false,zero_points=float", 64),
        ("bits=8,group_size=64,symmetric=false", 192),
        ("bits=2,group_size=32,symmetric=false", 160),
    ],
)
def test_onnx_runtime_multiplies_by_weights_that_tfmt_packed(parameters, columns):
    packed = tfmt.asarray(weights(24, columns)).to(f"matmul_nbits({parameters},scale_dtype=f32)")
    bits, size = (int(packed.format.params[key]) for key in ("bits", "group_size"))
    arrays = {name: np.asarray(packed.plane(name)) for name in packed.format.encoding.planes}
    arrays["B"] = arrays["B"].reshape(24, -1, size * bits // 8)
    attributes = {"K": columns, "N": 24, "bits": bits, "block_size": size}
    node = onnx.helper.make_node(
        "MatMulNBits", ["x", *arrays], ["y"], domain="com.microsoft", **attributes
    )
    ends = [[onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None)] for n in "xy"]
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", *ends, constants),
        opset_imports=[
            onnx.helper.make_opsetid(*each) for each in (("", 21), ("com.microsoft", 1))
        ],
        ir_version=10,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (y,) = session.run(None, {"x": np.eye(columns, dtype=np.float32)})
    np.testing.assert_allclose(y.T, np.asarray(packed), rtol=1e-5, atol=1e-6)
