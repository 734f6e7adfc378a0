"""Every recipe that we show keeps GPT-2 usable. tools/check --current runs these."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from conftest import ROOT, Tfmt
from manual import snippets

import tfmt

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

TEXT = """The ferry left the harbour shortly after dawn, and for the first hour nobody on board
said very much. The captain had made the crossing every day for twenty years, and he knew that the
wind would turn before noon. Most of the passengers were farmers on their way to the market, with
boxes of eggs and apples stacked beside their seats. A few were children who went to school on the
mainland, because the school on the island had closed the year before. When the town came into view,
they put away their books and ran to the front of the boat to watch the men throw the ropes. It had
rained during the night, and the streets were still wet. By the time the church clock struck nine,
the square was full of people, and the first of the farmers had already sold everything he had."""


def recipes():
    """The dtype rules of each conversion in the manual, the help and the examples."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    texts = [path.read_text() for path in (*pages, *ROOT.glob("examples/*/*.sh"))]
    commands = "\n".join([*texts, Tfmt()("convert", "--help")]).replace("\\\n", " ")
    found = set()
    for line in re.findall(r"^ *tfmt convert .*--dtype.*", commands, re.MULTILINE):
        words = shlex.split(line, comments=True)
        found.add(tuple(words[i + 1] for i, word in enumerate(words) if word == "--dtype"))
    for code in (code for page in pages for code in snippets(page, "python")):
        found |= {tuple(ast.literal_eval(rules)) for rules in re.findall(r"dtype=(\[.*?\])", code)}
    return sorted(found)


@pytest.fixture(scope="module")
def perplexity(tmp_path_factory):
    name = "openai-community/gpt2"
    original = hub.hf_hub_download(name, "model.safetensors")
    model = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(" ".join(TEXT.split()), return_tensors="pt").input_ids
    path = Path(tmp_path_factory.mktemp("recipes"), "gpt2.tfmt")

    def measure(*rules):
        tfmt.convert(original, path, dtype=rules, exclude="*.attn.bias")
        model.transformer.load_state_dict(tfmt.torch.load_file(path))
        path.unlink()
        with torch.no_grad():
            return model(tokens, labels=tokens).loss.exp().item()

    return measure


def test_each_recipe_keeps_the_perplexity_within_a_quarter(perplexity):
    original = perplexity()
    assert perplexity("s4(group_size=32)", "wte.*=s4(group_size=32)") > 5 * original
    ratios = {rules: perplexity(*rules) / original for rules in recipes()}
    print(original, ratios)
    assert len(ratios) >= 3
    assert max(ratios.values()) < 1.25, ratios
