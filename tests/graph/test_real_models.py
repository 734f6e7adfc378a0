"""Models from PyTorch and from Hugging Face. tools/check --current runs these."""

import re

import numpy as np
import pytest
from onnx_models import assert_close, is_jit, noise, reference_of

from tfmt import graph

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")
exports = pytest.importorskip("exports")


def made(name):
    if name == "resnet50":
        return timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    torch.manual_seed(0)
    model = getattr(torchvision.models, name)()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    model(torch.randn(4, 3, 96, 96))  # With real statistics, activations do not fade to nothing.
    return model.eval()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "opset"),
    [("resnet50", 17), ("mobilenet_v2", 11), ("squeezenet1_1", 20), ("mobilenet_v3_small", 14)],
)
def test_a_classifier_matches_onnx_runtime(name, opset, tmp_path):
    path = tmp_path / "m.onnx"
    axes = {"image": {0: "n", 2: "h", 3: "w"}}
    torch.onnx.export(
        made(name),
        torch.zeros(1, 3, 224, 224),
        path,
        input_names=["image"],
        dynamic_axes=axes,
        opset_version=opset,
        dynamo=False,
        do_constant_folding=opset > 14,
    )
    imported = graph.import_onnx(path, {"h": 224, "w": 224})
    reference = reference_of(path)
    for activations in ("fastest", "blocked", "channels_last"):
        target = graph.onednn_target(activations)
        graph.save(tmp_path / "m.tfmt", optimized := graph.optimize(imported, target))
        model = graph.Model(tmp_path / "m.tfmt")
        context = graph.Context(model)
        image = {"image": noise(1, 3, 224, 224)}
        assert_close(context.run(image), reference(image))
        assert model.repacked == []
        if name == "resnet50":
            count = graph.count_reorders(optimized, target)
            assert count.activations <= 2
            assert count.weights == 0
            steps = [step for step in context.steps if step.op.startswith("Conv")]
            assert len(steps) == 53
            for step in steps:
                assert is_jit(step.kernel)
                assert re.search(r"\d", step.weights_format)
        image = {"image": noise(2, 3, 130, 97)}
        assert_close(context.run(image), reference(image))


def packed(name, folder):
    """The model in tfmt and in ONNX Runtime. Its file must be no larger than the original."""
    path = exports.export(name, folder)
    dims = {"sequence_length": 64} if name in exports.MINILM else {}
    graph.save(folder / "m.tfmt", graph.optimize(graph.import_onnx(path, dims)))
    original = sum(file.stat().st_size for file in folder.glob(f"{name}.onnx*"))
    assert (folder / "m.tfmt").stat().st_size < 1.1 * original + 100_000
    return graph.Model(folder / "m.tfmt"), reference_of(path)


@pytest.mark.parametrize("name", [*exports.TORCHVISION, *exports.UNETS, "minilm"])
def test_a_default_export_matches_onnx_runtime_at_any_batch(name, tmp_path):
    model, reference = packed(name, tmp_path)
    for batch, length in ((1, 64), (3, 21)):
        inputs = exports.inputs_of(name, batch, length)
        assert_close(model.run(inputs), reference(inputs))


def test_the_quantized_minilm_matches_within_its_own_rounding(tmp_path):
    """One activation that rounds the other way changes all later ones.

    ONNX Runtime differs from itself in that way when its optimizations are turned on. Which
    inputs meet such an activation depends on the CPU and on oneDNN's version, and short ones meet
    fewer. A wrong computation would show in all of them.
    """
    model, reference = packed("minilm_quantized", tmp_path)
    unquantized = reference_of(exports.export("minilm", tmp_path))
    errors = []
    for batch, length in ((1, 64), (3, 21), *((b, n) for b in (1, 2) for n in range(3, 12))):
        inputs = exports.inputs_of("minilm", batch, length)
        ours, theirs, exact = (
            np.asarray(run(inputs)["last_hidden_state"])
            for run in (model.run, reference, unquantized)
        )
        errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(exact - theirs))
    assert max(errors) < 1
    assert np.median(errors) < 1e-3, errors
