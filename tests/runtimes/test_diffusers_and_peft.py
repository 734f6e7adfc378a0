"""diffusers and PEFT load the folders that tfmt converts."""

import os
import shutil

import diffusers
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file


@pytest.fixture
def unet():
    torch.manual_seed(0)
    return diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(8, 8),
        norm_num_groups=4,
        layers_per_block=1,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
    )


def assert_rounded(loaded, original):
    """The loaded weights are the converted ones, and not those of an old file."""
    assert loaded.keys() == original.keys()
    for name, weight in original.items():
        assert torch.equal(loaded[name].float(), weight.bfloat16().float()), name


@pytest.mark.parametrize("variant", [None, "fp16"])
@pytest.mark.parametrize(("saved_shards", "flags"), [("1GB", ["--shard-size=20kB"]), ("40KB", [])])
@pytest.mark.parametrize("output", [["b/"], ["a/", "--allow", "overwrite"]])
def test_diffusers_loads_a_converted_model(tfmt, unet, variant, saved_shards, flags, output):
    unet.save_pretrained("a", variant=variant, max_shard_size=saved_shards)
    tfmt("convert", "a", *output, "--dtype", "bf16", *flags)
    loaded = diffusers.UNet2DModel.from_pretrained(output[0], variant=variant)
    assert_rounded(loaded.state_dict(), unet.state_dict())


def test_a_pipeline_is_converted_as_its_error_advises(tfmt, unet):
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained("a")
    assert "pipeline" in tfmt.error(1, "convert", "a", "b/", "--dtype", "bf16")
    shutil.copytree("a", "b")
    tfmt("convert", "a/unet", "b/unet/", "--dtype", "bf16")
    assert_rounded(diffusers.DDPMPipeline.from_pretrained("b").unet.state_dict(), unet.state_dict())


@pytest.mark.parametrize("output", [["b/"], ["a/", "--allow", "overwrite"]])
def test_peft_loads_a_converted_adapter(tfmt, output):
    def base():
        sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 32}
        config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
        return transformers.LlamaForCausalLM(config)

    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(base(), lora).save_pretrained("a")
    original = {name: w.clone() for name, w in load_file("a/adapter_model.safetensors").items()}
    files = sorted(os.listdir("a"))
    tfmt("convert", "a", *output, "--dtype", "bf16")
    assert sorted(os.listdir(output[0])) == files
    loaded = peft.PeftModel.from_pretrained(base(), output[0])
    assert_rounded(peft.get_peft_model_state_dict(loaded), original)
