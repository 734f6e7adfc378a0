"""Projects outside the tree build against the installed package."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, CXX, ROOT
from manual import snippets


def build(source, *options):
    subprocess.run(["cmake", "-GNinja", "-S.", "-Bbuild", *options], cwd=source, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=source, check=True)


def test_the_cpp_in_the_docs_builds_and_runs(prefix, manual_files, tfmt):
    readme = (ROOT / "README.md").read_text()
    code, printed = re.search(r"```cpp\n(.*?)```.*?```text\n(.*?)```", readme, re.DOTALL).groups()
    Path("readme.cc").write_text(code)
    headers = "".join(
        f'#include "tfmt/{name}.h"\n' for name in ("model", "onednn", "opencl", "passes", "tfmt")
    )
    tutorial = ROOT / "docs/tutorial.md"
    pages = [
        "".join(snippets(page, "cpp")) for page in sorted({*ROOT.glob("docs/*.md")} - {tutorial})
    ]
    # Each status that a snippet declares must be fine at the end of its line.
    checked = re.sub(
        r"(absl::Status (\w+) = .*;)", r"\1 if (!\2.ok()) return 1;", "}\n{\n".join(pages)
    )
    Path("docs.cc").write_text(f"{headers}using namespace tfmt;\nint main() {{{{\n{checked}}}}}\n")
    shutil.copy(Path(__file__).with_name("CMakeLists.txt"), ".")
    shutil.copy(BUILD / "lib/libmorton.so", ".")
    build(".", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert subprocess.check_output(["build/readme"], text=True) == printed
    subprocess.run(["build/docs"], check=True)


def test_the_tutorials_program_builds_as_it_says_and_maps_its_weights(prefix, model, tfmt):
    tutorial = ROOT / "docs/tutorial.md"
    tfmt(*shlex.split(snippets(tutorial, "console")[0].splitlines()[0])[2:])
    Path("main.cc").write_text(snippets(tutorial, "cpp")[0])
    Path("CMakeLists.txt").write_text(snippets(tutorial, "cmake")[0])
    Path(".local").symlink_to(prefix)
    (command,) = [text for text in snippets(tutorial, "sh") if text.startswith("cmake -B")]
    printed = subprocess.check_output(
        command,
        shell=True,
        text=True,
        env=os.environ | {"HOME": os.getcwd(), "CMAKE_GENERATOR": "Ninja"},
    )
    assert printed.endswith("conv1.weight: mapped\nfc.weight: mapped\n")


def assert_it_maps_packed_weights(program, tfmt, model):
    use = "conv1.weight=conv(size=224,stride=2,padding=3)"
    tfmt("pack", "model.safetensors", "model.tfmt", "--for", "onednn", "--op", use)
    for file, how in (("model.tfmt", "mapped"), ("model.safetensors", "repacked")):
        words = subprocess.check_output([program, file], text=True).split()
        assert words[0] == how
        assert float(words[-1]) == pytest.approx(model["conv1.weight"][0].sum(), 1e-4)


def test_a_onednn_program_builds_with_find_package(prefix, tfmt, model):
    shutil.copytree(ROOT / "examples/packed_weights", "app")
    build("app", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert_it_maps_packed_weights("app/build/packed_weights", tfmt, model)


def test_it_builds_with_add_subdirectory_and_with_the_static_libraries_installed(tfmt, model):
    shutil.copytree(ROOT / "examples/packed_weights", "app")
    # Unoptimized and for one SIMD target, since only the way of building is under test.
    quick = ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_CXX_FLAGS=-DTFMT_X86_TARGETS=0"]
    build("app", f"-DTFMT_SOURCE_DIR={ROOT}", *quick)
    assert_it_maps_packed_weights("app/build/packed_weights", tfmt, model)

    # The example has built only the components that it links, and an install needs them all.
    subprocess.run(["cmake", "--build", "app/build", "--target", "tfmt_installed"], check=True)
    static = Path("static").resolve()
    subprocess.run(["cmake", "--install", "app/build/tfmt", "--prefix", static], check=True)
    shutil.copytree(ROOT / "examples/packed_weights", "second")
    build("second", f"-DCMAKE_PREFIX_PATH={static}")
    assert_it_maps_packed_weights("second/build/packed_weights", tfmt, model)

    (module,) = static.glob("lib*/pkgconfig/tfmt-onednn.pc")
    search = f"{module.parent}:{os.environ.get('PKG_CONFIG_PATH', '')}"
    flags = subprocess.check_output(
        ["pkg-config", "--libs", module.stem],
        text=True,
        env=os.environ | {"PKG_CONFIG_PATH": search},
    ).split()
    subprocess.run([CXX, *Path("second").rglob("main.cc.o"), *flags, "-o", "third"], check=True)


@pytest.mark.usefixtures("manual_files")
def test_a_model_converts_alike_in_python_and_at_the_command_line(prefix, tfmt):
    environment = os.environ | {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}"}
    for runner, script in ((sys.executable, "convert.py"), ("sh", "convert.sh")):
        os.mkdir(folder := script[-2:])
        command = [runner, ROOT / "examples/convert_model" / script, "gpt2.safetensors", folder]
        subprocess.run(command, check=True, env=environment)
    for file, dtype in (("bf16.tfmt", "bf16"), ("int4.tfmt", "s4")):
        assert tfmt.tensors(f"py/{file}")["h.0.mlp.c_fc.weight"]["dtype"] == dtype
        assert Path("py", file).read_bytes() == Path("sh", file).read_bytes()


def test_each_public_header_compiles_alone_and_checks_abseil(prefix):
    def headers_read(header):
        command = [CXX, "-std=c++20", "-fsyntax-only", "-MD", "-MF-", f"-I{prefix}/include"]
        return subprocess.check_output([*command, "-xc++", header], text=True)

    headers = [prefix / path.relative_to(ROOT) for path in ROOT.glob("include/tfmt/*.h")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for header, read in zip(headers, pool.map(headers_read, headers), strict=True):
            assert ("/absl/" in read) == ("tfmt/abseil_check.h" in read), header


def test_the_example_plugins(prefix, tfmt):
    shutil.copytree(ROOT / "examples/plugins", "plugins")
    assert all(len(path.read_text().splitlines()) < 60 for path in Path("plugins").glob("*.cc"))
    # As many runtimes are built. The other tests load the same plug-ins with the usual flags.
    build("plugins", f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-fno-rtti -fno-exceptions")
    tfmt.path = prefix / "bin/tfmt"
    morton = ("--plugin", "plugins/build/libmorton.so")
    swizzle = ("--plugin", "plugins/build/libxor_swizzle.so")
    values = np.arange(5 * 11, dtype=np.float32).reshape(5, 11)
    np.savez("in.npz", z=values, x=values)
    assert "unknown format" in tfmt.error(2, "layout", "morton(tile=4)", "--shape", "4,4")
    at = ("--shape", "4,4", "--at", "1,2", "--at", "3,3")
    assert tfmt.json(*morton, "layout", "morton(tile=4)", *at)["offsets"] == [6, 15]
    assert tfmt.json("layout", "xor_swizzle", *at, *swizzle)["offsets"] == [11, 24]
    assert "whole number" in tfmt.error(2, *morton, "layout", "morton(tile=x)", *at)
    checks = """import tfmt
for name, format in (("morton", "morton(tile=4)"), ("xor_swizzle",) * 2, ("int4_panel",) * 2):
    tfmt.load_plugin(f"plugins/build/lib{name}.so")
    assert tfmt.Layout((8, 32), "f32", format).image is None"""
    subprocess.run([sys.executable, "-c", checks], check=True)

    # A format made of digits outlives its plug-in, and is saved again as it was.
    tfmt(*morton, "convert", "in.npz", "z.tfmt", "--format", "morton(tile=4)")
    assert tfmt.tensors("z.tfmt")["z"]["format"] == "morton(tile=4)"
    tfmt("diff", "in.npz", "z.tfmt")
    tfmt("convert", "z.tfmt", "again.tfmt")
    assert Path("again.tfmt").read_bytes() == Path("z.tfmt").read_bytes()
    tfmt("convert", "z.tfmt", "half.tfmt", "--dtype", "f16")
    tfmt("convert", "half.tfmt", "half.npz")
    assert (np.load("half.npz")["z"] == values).all()

    # So does one with XOR terms.
    tfmt(*swizzle, "convert", "in.npz", "x.tfmt", "--format", "x=xor_swizzle")
    tfmt("diff", "in.npz", "x.tfmt")

    # A file with an offset function needs its plug-in, for its own tensors only.
    old = ROOT / "tests/release/v1.1/offset_function.tfmt"
    tfmt("verify", old)
    assert "needs the plug-in" in tfmt.error(1, "convert", old, "out.npz")
    tfmt("convert", old, "plain.npy", "--only", "plain")
    tfmt(*swizzle, "convert", old, "x.npy", "--only", "x")
    assert (np.load("x.npy") == np.load("plain.npy")).all()
    assert "cannot load the plug-in" in tfmt.error(1, "--plugin", "in.npz", "formats")
