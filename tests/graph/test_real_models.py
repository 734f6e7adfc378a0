"""Models from PyTorch and from Hugging Face. tools/check --current runs these."""

import re

import numpy as np
import pytest
from onnx_models import assert_close, is_jit, noise, reference_of
from onnxruntime import InferenceSession, quantization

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


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet50"])
def test_a_statically_quantized_classifier_stays_within_onnx_runtimes_spread(name, tmp_path):
    class Images(quantization.CalibrationDataReader):
        images = iter([{"image": noise(1, 3, 224, 224)} for _ in range(3)])

        def get_next(self):
            return next(self.images, None)

    plain, path = tmp_path / "f.onnx", tmp_path / "q.onnx"
    torch.onnx.export(
        made(name), torch.zeros(1, 3, 224, 224), plain, input_names=["image"], dynamo=False
    )
    # Without VNNI, ONNX Runtime's own sums saturate unless the range is reduced.
    quantization.quantize_static(plain, path, Images(), per_channel=True, reduce_range=True)
    optimized = graph.optimize(graph.import_onnx(path))
    assert len(optimized.nodes) <= 2 * sum(node.op == "Conv" for node in optimized.nodes)
    assert graph.count_reorders(optimized).activations <= 4
    model, session, reference = graph.Model(optimized), InferenceSession(path), reference_of(path)
    images = [{"image": noise(1, 3, 224, 224)} for _ in range(4)]
    ours, unoptimized = (
        np.array([np.asarray(*run(x).values()) for x in images]) for run in (model.run, reference)
    )
    theirs = np.array([session.run(None, x)[0] for x in images])
    assert np.linalg.norm(ours - theirs) < 1.5 * np.linalg.norm(unoptimized - theirs)


@pytest.mark.filterwarnings("ignore")
def test_a_llama_matches_onnx_runtime_with_fixed_and_symbolic_shapes(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 99}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=2, use_cache=False
    )
    ids, path = torch.arange(18).reshape(2, 9), tmp_path / "m.onnx"
    torch.onnx.export(
        transformers.LlamaForCausalLM(config).eval(),
        (ids,),
        path,
        input_names=["ids"],
        dynamic_shapes=({0: "n", 1: "length"},),
    )
    for fixed, shape in ((False, (3, 5)), (True, (1, 40))):
        optimized = graph.optimize(graph.import_onnx(path, {"length": 40}, fixed=fixed))
        assert any(node.op in ("Shape", "Range", "Sin") for node in optimized.nodes) != fixed
        inputs = {"ids": np.random.default_rng(0).integers(0, 99, shape)}
        assert_close(graph.Model(optimized).run(inputs), reference_of(path)(inputs))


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
