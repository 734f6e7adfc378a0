"""No public name, flag or key disappears, no field moves, and no default changes.

docs/architecture.md has the rules.
"""

import ast
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT

import tfmt as package

RECORD = Path(__file__).with_name("api.txt")
PACKAGE = ROOT / "src/python/tfmt"


def assert_recorded(section, names):
    lines = set(RECORD.read_text().splitlines())
    current = {f"{section} {name}" for name in names}
    if "TFMT_RECORD_API" in os.environ:
        lines |= current
        RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
    recorded = {line for line in lines if line.startswith(f"{section} ")}
    assert not recorded - current, "these were promised"
    assert not current - recorded, "record these, if they are to be promised for good"


def spelled(node):
    """An expression as its literals, operators and names, which is all that gives its value."""
    own = [node.get("opcode"), node.get("value"), node.get("referencedDecl", {}).get("name")]
    words = [str(word) for word in own if word is not None]
    return words + [word for child in node.get("inner", []) for word in spelled(child)]


def places_and_defaults(node, scope):
    """What a call or an initializer list relies on without naming it."""
    inner = node.get("inner", [])
    fields = [child for child in inner if child["kind"] in ("FieldDecl", "EnumConstantDecl")]
    if node.get("tagUsed") != "class":
        for place, field in enumerate(fields):
            yield f"{scope}::{field['name']} is member {place} = {{{' '.join(spelled(field))}}}"
    for place, parameter in enumerate(c for c in inner if c["kind"] == "ParmVarDecl"):
        if "init" in parameter:
            default = " ".join(spelled(parameter))
            yield f"{scope} {node['type']['qualType']} has argument {place} = {{{default}}}"


def declarations(node, scope):
    """The public names under a node of Clang's syntax tree, with their types and defaults."""
    kind, name, inner = node["kind"], node.get("name", ""), node.get("inner", [])
    if node.get("isImplicit") or (kind == "CXXRecordDecl" and "inner" not in node):
        return
    yield from places_and_defaults(node, scope + name)
    if kind in ("NamespaceDecl", "CXXRecordDecl", "EnumDecl"):
        yield scope + name
        public = node.get("tagUsed") != "class"
        for child in inner:
            public = child["access"] != "private" if child["kind"] == "AccessSpecDecl" else public
            if public:
                yield from declarations(child, f"{scope}{name}::")
    elif kind == "FunctionTemplateDecl":
        yield f"{scope}{name}<>"
    elif kind.endswith("Decl") and "type" in node:
        defaults = sum("init" in child for child in inner if child["kind"] == "ParmVarDecl")
        yield f"{scope}{name} {node['type']['qualType']}" + f", {defaults} optional" * bool(
            defaults
        )


def names_in(source):
    if BUILD.name == "current" or not shutil.which("clang++-14"):
        pytest.skip("needs Clang 14, which cannot read conda-forge's Abseil")
    command = ["clang++-14", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-"]
    flags = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=tfmt"]
    text = subprocess.check_output(command + flags, input=source, text=True)
    trees = json.loads(
        "[" + re.sub(r"^}\n(?:Dumping.*\n|\n)*{", "},{", text[text.index("{") :], flags=re.M) + "]"
    )
    return {name for tree in trees if tree.get("name") == "tfmt" for name in declarations(tree, "")}


def names_in_headers(pattern):
    return names_in("".join(f'#include "{header}"\n' for header in ROOT.glob(pattern)))


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("struct S { int a; int b; };", "struct S { int b; int a; };", True),
        ("struct S { int a; };", "struct S { int a; int b = 0; };", False),
        ("struct S { bool a = true; };", "struct S { bool a = false; };", True),
        ("enum class E { kA, kB };", "enum class E { kB, kA };", True),
        ("void F(int a = 1);", "void F(int a = -1);", True),
        ("enum E { kA, kB }; void F(E e = kA);", "enum E { kA, kB }; void F(E e = kB);", True),
    ],
)
def test_the_record_notices_moved_fields_and_changed_defaults(old, new, breaks):
    before, after = (names_in(f"namespace tfmt {{ {text} }}") for text in (old, new))
    assert bool(before - after) == breaks


def test_cpp_names():
    assert_recorded("c++", names_in_headers("include/tfmt/*.h"))


def test_the_c_readers_declarations():
    code = re.sub(r"//.*|#(?!define TFMT_MAX).*", "", (ROOT / "reader/tfmt_reader.h").read_text())
    code = re.sub(r"(struct {[^{}]*}|\w+) internal;", "", " ".join(code.split()))
    names = set(re.findall(r"TFMT_\w+(?: =)? -?\d+|\w+ tfmt_\w+\([^)]*\)", code))
    for body, name in re.findall(r"typedef struct \w+ {(.*?)} (tfmt_\w+);", code):
        names |= {f"{name} has {member.strip()}" for member in body.split(";") if member.strip()}
    assert_recorded("c", names)


def test_the_libraries_export_only_what_the_headers_declare():
    declared = names_in_headers("include/tfmt/**/*.h")
    public = {name.split()[0].removesuffix("<>") for name in declared}
    private_members = {
        "tfmt::Format::HasTypeInfo",
        "tfmt::TensorSet::Find",
        "tfmt::graph::Graph::AddValue",
    }
    for library in BUILD.glob("lib/libtfmt_*.so"):
        symbols = subprocess.check_output(["nm", "-DCj", "--defined-only", library], text=True)
        assert symbols
        for symbol in symbols.splitlines():
            name = re.search(r"tfmt::(\w+::)*(operator[^(]*|~?\w+)|$", symbol)[0]
            owner, _, member = name.rpartition("::")
            # Inline code of a public class calls its private constructors.
            constructor = owner in public and owner.endswith(f"::{member.lstrip('~')}")
            assert name in public | private_members or constructor, symbol


def defaults_of(function):
    positional = function.args.posonlyargs + function.args.args
    pairs = [
        *zip(reversed(positional), reversed(function.args.defaults), strict=False),
        *zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True),
    ]
    return [(arg.arg, ast.unparse(value)) for arg, value in pairs if value and arg.arg[0] != "_"]


def python_names(node, scope):
    for child in node.body:
        name = getattr(child, "name", None) or getattr(getattr(child, "target", None), "id", "_")
        if name.startswith("_") and not name.endswith("__"):
            continue
        yield f"{scope}.{name}"
        if isinstance(child, ast.ClassDef):
            yield from python_names(child, f"{scope}.{name}")
            if "NamedTuple" in map(ast.unparse, child.bases):
                # Unpacking relies on the number of fields too.
                fields = [ast.unparse(f) for f in child.body if isinstance(f, ast.AnnAssign)]
                yield f"{scope}.{name}({', '.join(re.sub(':[^=]*', '', f) for f in fields)})"
        elif isinstance(child, ast.FunctionDef):
            places = enumerate(child.args.posonlyargs + child.args.args)
            yield from (f"{scope}.{name}({i}: {arg.arg})" for i, arg in places if arg.arg != "self")
            yield from (
                f"{scope}.{name}(*, {arg.arg})"
                for arg in child.args.kwonlyargs
                if arg.arg[0] != "_"
            )
            yield from (f"{scope}.{name}({key}={value})" for key, value in defaults_of(child))


def test_python_names():
    sources = {
        "tfmt": [
            "__init__.py",
            "_core.pyi",
            "_convert.py",
            "_files.py",
            "_records.py",
            "_saving.py",
            "_warnings.py",
        ],
        "tfmt.graph": ["graph.py", "_targets.py", "_graph.pyi"],
        "tfmt.torch": ["torch.py"],
        "tfmt.distributed": ["distributed.py"],
    }
    names = set()
    for module, files in sources.items():
        trees = [ast.parse((PACKAGE / file).read_text()) for file in files]
        (exported,) = [node for node in trees[0].body if ast.unparse(node).startswith("__all__")]
        for name in ast.literal_eval(exported.value):
            found = [
                node for tree in trees for node in tree.body if name == getattr(node, "name", None)
            ]
            names |= {f"{module}.{name}", *python_names(ast.Module(found[:1], []), module)}
    assert_recorded("python", names)


@pytest.mark.parametrize("module", ["_core", "_graph", "_onednn"])
def test_the_stubs_name_what_the_modules_have(module):
    compiled = getattr(__import__(f"tfmt.{module}"), module)
    declared = {
        name
        for name in python_names(ast.parse((PACKAGE / f"{module}.pyi").read_text()), "")
        if "(" not in name
    }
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


def keys_of(value, path):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    if not isinstance(value, dict) or path.endswith("metadata"):
        return {path}
    return {path}.union(*(keys_of(item, f"{path}.{key}") for key, item in value.items()))


@pytest.mark.usefixtures("manual_files")
def test_flags_and_json_keys(tfmt):
    np.savez("a.npz", x=1.0)
    np.savez("b.npz", x=2.0)
    Path("cases").write_text((ROOT / "tools/bench/cases.jsonl").read_text().splitlines()[0])
    commands = [
        "formats",
        "layout image2d(axis=1,pitch_bytes=64) --shape 2,4 --at 0,0 --draw",
        "convert model.safetensors a.tfmt",
        "pack a.tfmt b.tfmt --for onednn",
        "inspect b.tfmt --hash",
        "verify b.tfmt",
        "diff a.npz b.npz",
        "optimize model.onnx c.tfmt --print",
        "run c.tfmt --input image.npy --output y.npz",
        "devices",
    ]
    runs = {words[0]: [tfmt.path, *words] for words in map(str.split, commands)}
    runs["tfmt_bench"] = [BUILD / "bin/tfmt_bench", "--cases", "cases"]
    names = set()
    for name, command in runs.items():
        usage, result = (
            subprocess.run([*command, flag], capture_output=True, text=True, check=False).stdout
            for flag in ("--help", "--json")
        )
        names |= {
            f"{name} {flag}"
            for flag in re.findall(r"^\s+(?:-h, *)?(--[\w-]+)", usage.split("Examples:")[0], re.M)
        }
        names |= {key + ":" for key in keys_of(json.loads(result), name)}
    assert_recorded("command", names)


@pytest.mark.parametrize("schema", ["archive.fbs", "layout.fbs"])
@pytest.mark.parametrize("release", ["v1", "v1.1"])
def test_the_schema_conforms_to_the_released_one(release, schema, tmp_path):
    def conforms(folder):
        released = Path(__file__).with_name(release)
        command = ["flatc", "--conform", released / schema, "--conform-includes", released]
        return subprocess.run([*command, folder / schema], check=False).returncode == 0

    assert conforms(ROOT / "schema")
    shutil.copytree(ROOT / "schema", tmp_path, dirs_exist_ok=True)
    (tmp_path / schema).write_text((tmp_path / schema).read_text().replace(": int64", ": int32"))
    assert not conforms(tmp_path)
