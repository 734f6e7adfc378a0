"""help() has something to say about every public name."""

import importlib
import inspect
import re

import pytest

MODULES = ["tfmt", "tfmt.graph", "tfmt.torch", "tfmt.distributed"]


def has_prose(value):
    """Whether it has a docstring of its own. nanobind starts each with the signature."""
    lines = (value.__doc__ or "").splitlines()
    return any(line.strip() and not re.match(r"\w*\(.*\)( -> .*)?$", line) for line in lines)


def undocumented(name, value):
    if not has_prose(value):
        yield name
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        if key in getattr(value, "_fields", ()):
            # A field of a named tuple cannot have a docstring, so the class describes it.
            if f"`{key}`" not in value.__doc__:
                yield f"{name}.{key}"
        elif not key.startswith("_"):
            yield from undocumented(f"{name}.{key}", getattr(member, "__func__", member))


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    if name in ("tfmt.torch", "tfmt.distributed"):
        pytest.importorskip("torch")
    module = importlib.import_module(name)
    public = {key: getattr(module, key) for key in module.__all__ if not key.startswith("_")}
    assert has_prose(module)
    assert not [each for key, value in public.items() for each in undocumented(key, value)]


def test_a_bare_signature_is_no_docstring():
    from tfmt import _core

    assert "Reader.get" in undocumented("Reader", _core.Reader)
    assert list(undocumented("holds_layouts", _core.holds_layouts)) == ["holds_layouts"]
