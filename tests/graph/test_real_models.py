"""Models from PyTorch and from Hugging Face. tools/check --current runs these."""

import re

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


@pytest.mark.parametrize("name", [*exports.TORCHVISION, *exports.UNETS, *exports.MINILM])
def test_a_default_export_matches_onnx_runtime_at_any_batch(name, tmp_path):
    path = exports.export(name, tmp_path)
    dims = {"sequence_length": 64} if name in exports.MINILM else {}
    graph.save(tmp_path / "m.tfmt", graph.optimize(graph.import_onnx(path, dims)))
    model, reference = graph.Model(tmp_path / "m.tfmt"), reference_of(path)
    # A rounding that differs moves an activation of the quantized model by one of its 255 steps.
    tolerance = 5 / 255 if name.endswith("quantized") else 1e-4
    for batch, length in ((1, 64), (3, 21)):
        inputs = exports.inputs_of(name, batch, length)
        assert_close(model.run(inputs), reference(inputs), tolerance)
    original = sum(file.stat().st_size for file in tmp_path.glob(f"{name}.onnx*"))
    assert (tmp_path / "m.tfmt").stat().st_size < 1.1 * original + 100_000
