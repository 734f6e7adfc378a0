"""PyTorch: DLPack, state dicts and distributed checkpoints. tools/check --current runs these."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfmt

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "bool", "uint16"]
)
def test_tensors_are_shared_both_ways(name):
    ours = tfmt.asarray(theirs := torch.arange(6.0).reshape(2, 3).to(getattr(torch, name)).T)
    assert ours.dtype == theirs.dtype
    assert ours.astype("f32").tolist() == theirs.float().tolist()
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.stride(), back.dtype) == (theirs.data_ptr(), (1, 3), theirs.dtype)


def test_negative_strides_and_read_only_memory_do_not_crash_it():
    x = tfmt.from_dlpack(np.arange(6.0).reshape(2, 3)[::-1, ::-1])
    assert torch.from_dlpack(x).tolist() == [[5, 4, 3], [2, 1, 0]]
    np.save("a.npy", np.zeros(5000))
    assert torch.from_dlpack(tfmt.asarray(np.load("a.npy", "r"))).add_(1).sum() == 5000
    assert torch.from_dlpack(tfmt.load("a.npy")["a"]).add_(1).sum() == 5000
    assert not np.load("a.npy").any()


def assert_round_trips(state):
    tfmt.torch.save_file(state, "a.tfmt", metadata={"format": "pt"})
    loaded = tfmt.torch.load_file("a.tfmt")
    assert list(loaded) == list(state)
    for name, tensor in state.items():
        assert (loaded[name].dtype, loaded[name].stride()) == (tensor.dtype, tensor.stride()), name
        assert torch.equal(loaded[name], tensor)
    return loaded


def test_strides_and_ties_survive():
    weight = torch.nn.Parameter(torch.randn(5, 7))
    last = torch.channels_last
    loaded = assert_round_trips(
        {
            "weight": weight,
            "tied": weight,
            "transposed": weight.T,
            "rows": weight[1:3],
            "last": torch.randn(2, 3, 4, 5).bfloat16().to(memory_format=last),
            "pointwise": torch.randn(4, 3, 1, 1).to(memory_format=last),
            "scalar": torch.tensor(3),
            "empty": torch.empty(0, 3),
            "mask": torch.rand(3) > 0.5,
        }
    )
    loaded["weight"].zero_()
    assert not loaded["tied"].any()
    assert not loaded["transposed"].any()
    tfmt.torch.save_file({"gaps": weight[:, ::2], "repeated": weight[0].expand(2, 7)}, "b.tfmt")
    assert torch.equal(tfmt.torch.load_file("b.tfmt")["gaps"], weight[:, ::2])
    with pytest.raises(TypeError, match=r"'z' is torch\.complex64"):
        tfmt.torch.save_file({"z": torch.zeros(1, dtype=torch.complex64)}, "b.tfmt")


def test_a_negated_view_is_saved_as_its_values():
    view = torch.tensor([5 + 7j]).conj().imag
    tfmt.save("a.tfmt", {"x": view})
    tfmt.torch.save_file({"x": view}, "b.tfmt")
    assert tfmt.load("a.tfmt")["x"].tolist() == tfmt.load("b.tfmt")["x"].tolist() == [-7]


def test_four_bit_numbers_that_take_a_byte_each_are_refused():
    numbers = torch.tensor([1, 2, 3, 4], dtype=torch.uint8).view(torch.uint4)
    with pytest.raises(TypeError, match="a byte each"):
        tfmt.torch.save_file({"x": numbers}, "a.tfmt")


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_fp8_loads_where_dlpack_lacks_it(name, monkeypatch):
    def as_in_pytorch_2_5(tensor, original=torch.from_dlpack):
        assert not tensor.dtype.name.startswith("f8")
        return original(tensor)

    tfmt.torch.save_file({"x": torch.tensor([0.5, 2]).to(getattr(torch, name))}, "a.tfmt")
    monkeypatch.setattr(torch, "from_dlpack", as_in_pytorch_2_5)
    loaded = tfmt.torch.load_file("a.tfmt")["x"]
    assert (loaded.dtype, loaded.float().tolist()) == (getattr(torch, name), [0.5, 2])


def test_a_channels_last_resnet50():
    timm = pytest.importorskip("timm")
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    model = model.to(memory_format=torch.channels_last)
    again = timm.create_model("resnet50.a1_in1k").eval()
    again.load_state_dict(assert_round_trips(model.state_dict()), assign=True)
    assert again.layer1[0].conv2.weight.is_contiguous(memory_format=torch.channels_last)
    image = torch.randn(1, 3, 224, 224).to(memory_format=torch.channels_last)
    with torch.no_grad():
        assert torch.equal(again(image), model(image))


def test_gpt2_with_tied_embeddings():
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()
    loaded = assert_round_trips(model.state_dict())
    assert loaded["lm_head.weight"].data_ptr() == loaded["transformer.wte.weight"].data_ptr()
    assert os.path.getsize("a.tfmt") < sum(p.nbytes for p in model.parameters()) * 1.01
    with torch.device("meta"):
        again = transformers.GPT2LMHeadModel(model.config).eval()
    again.load_state_dict(loaded, assign=True)
    tokens = torch.arange(100, 116)[None]
    with torch.no_grad():
        torch.testing.assert_close(again(tokens).logits, model(tokens).logits, rtol=0, atol=0)


def run_ranks(count, *arguments):
    Path("store").unlink(missing_ok=True)
    command = [sys.executable, Path(__file__).with_name("checkpoint_rank.py"), str(count)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([*command, str(i), *arguments], env=environment) for i in range(count)
    ]
    return [rank.wait(timeout=200) for rank in ranks]


def test_a_checkpoint_loads_on_other_ranks_and_outlasts_a_killed_save():
    assert run_ranks(2, "save", "1") == [0, 0]
    assert run_ranks(1, "load", "1") == [0]
    assert run_ranks(2, "die", "2")[1] == -9
    assert run_ranks(3, "load", "1") == [0, 0, 0]
    assert run_ranks(2, "save", "3") == [0, 0]
    assert len(os.listdir("run")) == 3
    whole = tfmt.load("run/state.tfmt")
    assert whole.describe("model.columns").pieces == 2
    assert whole["model.columns"].tolist() == (np.arange(70).reshape(7, 10) + 3).tolist()


def test_a_planner_may_cache_its_plans():
    assert run_ranks(2, "cache", "5") == [0, 0]
    assert run_ranks(1, "load", "5") == [0]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_checkpoint_runs_no_code_unless_it_is_trusted():
    import torch.distributed.checkpoint as dcp

    from tfmt.distributed import StorageReader, StorageWriter

    dcp.save({"w": torch.ones(2), "x": MakesAFolder()}, storage_writer=StorageWriter("a.tfmt"))
    state = {"w": torch.zeros(2), "x": None}
    with pytest.raises(dcp.CheckpointException, match=r"'x' holds more.*weights_only=False"):
        dcp.load(state, storage_reader=StorageReader("a.tfmt"))
    assert not os.path.exists("made")
    assert state["w"].tolist() == [0, 0]
    dcp.load(state, storage_reader=StorageReader("a.tfmt", weights_only=False))
    assert os.path.isdir("made")
