"""The type stubs agree with the compiled modules."""

import ast

import pytest
from conftest import ROOT

import tfmt as package

PACKAGE = ROOT / "src/python/tfmt"


def defaults_of(function):
    positional = function.args.posonlyargs + function.args.args
    pairs = [
        *zip(reversed(positional), reversed(function.args.defaults), strict=False),
        *zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True),
    ]
    return [(arg.arg, ast.unparse(value)) for arg, value in pairs if value and arg.arg[0] != "_"]


def python_names(node, scope):
    for child in node.body:
        name = getattr(child, "name", None) or getattr(getattr(child, "target", None), "id", None)
        if name and (scope or not name.startswith("_")):
            yield f"{scope}.{name}"
        if isinstance(child, ast.ClassDef) and not name.startswith("_"):
            yield from python_names(child, f"{scope}.{name}")


@pytest.mark.parametrize("module", ["_core", "_graph", "_onednn"])
def test_the_stubs_name_what_the_modules_have(module):
    compiled = getattr(__import__(f"tfmt.{module}"), module)
    declared = set(python_names(ast.parse((PACKAGE / f"{module}.pyi").read_text()), ""))
    actual = {f".{name}" for name in dir(compiled)}
    actual |= {
        f".{name}.{member}"
        for name, kind in vars(compiled).items()
        if isinstance(kind, type)
        for member in vars(kind)
    }
    assert declared - actual <= {".Tensor.__buffer__"}
    assert not {name for name in actual - declared if "._" not in name}
    assert all(hasattr(package, name) for name in package.__all__)


def test_the_stubs_give_the_defaults_that_the_module_has():
    tree = ast.parse((PACKAGE / "_core.pyi").read_text())
    scopes = [(package._core, tree)]
    scopes += [
        (getattr(package._core, c.name, None), c) for c in tree.body if isinstance(c, ast.ClassDef)
    ]
    compared = 0
    for owner, scope in scopes:
        for function in scope.body:
            if owner and isinstance(function, ast.FunctionDef) and defaults_of(function):
                values = getattr(owner, function.name).__nb_signature__[0][2] or ()
                stated = [ast.literal_eval(value) for _, value in defaults_of(function)]
                given = [repr(value) for value in values if value is not None]
                assert sorted(given) == sorted(repr(v) for v in stated if v is not None), (
                    function.name
                )
                compared += len(given)
    assert compared > 20
