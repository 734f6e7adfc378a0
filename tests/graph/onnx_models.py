"""Small ONNX models, and comparing runs with ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tfmt.graph

RANDOM = np.random.default_rng(0)


def is_jit(kernel):
    """A name with "+" is that of a wrapper, which reorders for another kernel."""
    return kernel.startswith(("jit", "brg")) and "+" not in kernel


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


class Builder:
    """Each attribute is an operation: `b.Relu(x)`. Arrays and lists become initializers."""

    def __init__(self, opset=17):
        self.opset, self.nodes, self.inputs, self.constants = opset, [], [], []

    def input(self, *shape, dtype="f4"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", code, shape))
        return self.inputs[-1].name

    def _name(self, value):
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [self._name(value) for value in inputs]
            results = [f"v{len(self.nodes)}" + "'" * i for i in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def save(self, path, *outputs, **options):
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ends, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path, **options)
        return path


def reference_of(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, values in expected.items():
        ours = np.asarray(actual[name])
        assert (ours.dtype, ours.shape) == (values.dtype, values.shape)
        np.testing.assert_allclose(ours, values, 0, 1e-4 * np.abs(values).max(initial=0))


def assert_runs_like_onnx_runtime(path):
    graph = tfmt.graph.import_onnx(path)
    inputs = {name: noise(*layout.shape) for name, layout in graph.inputs.items()}
    expected = reference_of(path)(inputs)
    targets = [
        *map(tfmt.graph.onednn_target, ("blocked", "channels_last")),
        tfmt.graph.image2d_target(),
    ]
    for each in (graph, *(tfmt.graph.optimize(graph, target) for target in targets)):
        assert_close(tfmt.graph.Model(each).run(inputs), expected)
