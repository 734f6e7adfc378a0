"""What the installed package asks of a project, and how it refuses one."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, CXX, ROOT

import tfmt as package

pytestmark = pytest.mark.usefixtures("tfmt")  # Each test runs in a folder of its own.

PRIVATE = ["hwy", "simdjson", "OpenMP", "PkgConfig", "Protobuf", "ONNX", "FlatBuffers"]


def run(*command, **environment):
    """The exit status, and all that it printed with single spaces between the words."""
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | environment
    )
    return result.returncode, " ".join((result.stdout + result.stderr).split())


def without(*packages):
    return [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in packages]


def configure(prefix, lines, *options, languages="CXX"):
    start = f"cmake_minimum_required(VERSION 3.25)\nproject(app {languages})\n"
    Path("CMakeLists.txt").write_text(start + lines)
    Path("main.cc").write_text("int main() {}\n")
    shutil.rmtree("build", ignore_errors=True)
    return run("cmake", "-GNinja", "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", *options)


def test_the_shared_libraries_need_none_of_their_private_packages(prefix):
    lines = """find_package(tfmt REQUIRED COMPONENTS graph opencl)
        add_executable(app main.cc)
        target_link_libraries(app tfmt::core tfmt::onednn tfmt::graph tfmt::opencl)"""
    status, printed = configure(prefix, lines, *without(*PRIVATE))
    assert status == 0, printed
    assert not re.search("hwy|simdjson|xxhash|zip|proto", Path("build/build.ninja").read_text())


@pytest.mark.parametrize(
    ("arguments", "missing", "answer"),
    [
        ("", ["absl"], "found 0: tfmt::core cannot be used: it was built with Abseil"),
        ("", ["dnnl", "OpenCL"], "found 1: core 1 onednn 0"),
        ("COMPONENTS core OPTIONAL_COMPONENTS graph", ["dnnl"], "found 1: core 1 onednn 0"),
        ("COMPONENTS graph", ["dnnl"], "found 0: tfmt::graph cannot be used: it uses tfmt::onednn"),
        ("COMPONENTS cuda", [], "found 0: tfmt::cuda cannot be used: this installation was built"),
    ],
)
def test_a_quiet_search_is_never_fatal(prefix, arguments, missing, answer):
    lines = f"""find_package(tfmt QUIET {arguments})
        message("found ${{tfmt_FOUND}}: ${{tfmt_NOT_FOUND_MESSAGE}}"
                " core ${{tfmt_core_FOUND}} onednn ${{tfmt_onednn_FOUND}}")"""
    status, printed = configure(prefix, lines, *without(*missing))
    assert status == 0, printed
    assert answer in printed


def test_a_quiet_search_from_a_project_without_cpp_is_not_fatal(prefix):
    lines = 'find_package(tfmt QUIET)\nmessage("found ${tfmt_FOUND}: ${tfmt_NOT_FOUND_MESSAGE}")'
    status, printed = configure(prefix, lines, languages="NONE")
    assert status == 0, printed
    assert "found 0: tfmt::core cannot be used: the project has not enabled" in printed


def test_cmake_refuses_another_abseil(prefix):
    Path("abslConfig.cmake").write_text("add_library(absl::status INTERFACE IMPORTED)")
    Path("abslConfigVersion.cmake").write_text("set(PACKAGE_VERSION 20210324)")
    lines = "find_package(absl REQUIRED)\nfind_package(tfmt REQUIRED)"
    status, printed = configure(prefix, lines, f"-Dabsl_DIR={Path.cwd()}")
    assert status != 0
    assert re.search(r"built with Abseil \d+, and the project uses Abseil 20210324", printed)


def preprocess(header, *options):
    return run(CXX, "-std=c++20", *options, "-xc++", "-M", header)


@pytest.mark.parametrize(
    ("file", "macro"),
    [("config.h", "ABSL_LTS_RELEASE_VERSION"), ("options.h", "ABSL_OPTION_INLINE_NAMESPACE_NAME")],
)
def test_the_compiler_refuses_another_abseil(prefix, file, macro):
    header, ours = prefix / "include/tfmt/staging.h", f"-I{prefix}/include"
    status, printed = preprocess(header, ours)
    assert status == 0, printed
    text = Path(re.search(rf"\S*/absl/base/{file}", printed)[0]).read_text()
    Path("absl/base").mkdir(parents=True)
    Path("absl/base", file).write_text(re.sub(rf"(\n#define {macro} \w+)", r"\g<1>1", text))
    status, printed = preprocess(header, ours, "-I.")
    assert status != 0
    assert "this program includes another Abseil" in printed


def test_the_libraries_have_the_version_in_their_names(prefix):
    libraries = list(prefix.glob("lib*/libtfmt_*.so"))
    assert len(libraries) >= 4
    for library in libraries:
        name = f"{library.name}.{package.__version__}"
        assert os.readlink(library) == name
        assert f"soname: [{name}]" in run("readelf", "-d", library)[1]


def test_pkg_config_knows_every_component(prefix):
    files = list(prefix.glob("lib*/pkgconfig/*.pc"))
    assert len(files) == len(list(prefix.glob("lib*/libtfmt_*.so")))
    for file in files:
        path = f"{file.parent}:{os.environ.get('PKG_CONFIG_PATH', '')}"
        status, flags = run("pkg-config", "--cflags", "--libs", file.stem, PKG_CONFIG_PATH=path)
        assert status == 0, flags
        assert {"-ltfmt_core", "-labsl_status"} <= set(flags.split())
        assert "hwy" not in flags


def test_the_schema_and_the_c_reader_are_installed(prefix):
    expected = {path.name for path in (*ROOT.glob("schema/*"), *ROOT.glob("reader/*.[ch]"))}
    assert {path.name for path in prefix.glob("share/tfmt/*")} == expected


def test_an_incomplete_build_installs_nothing():
    # The same rules, for a build folder in which one library is missing.
    rules = (BUILD / "cmake_install.cmake").read_text()
    Path("cmake_install.cmake").write_text(rules.replace("/libtfmt_graph.so", "/missing.so"))
    status, printed = run("cmake", "--install", ".", "--prefix", "prefix")
    assert status != 0
    assert re.search("libtfmt_graph.* is not built.* --target tfmt_installed", printed)
    assert not Path("prefix").exists()


@pytest.mark.parametrize(("missing", "name"), [("absl", "Abseil"), ("ONNX", "ONNX")])
def test_a_missing_library_stops_the_build_with_the_command_that_installs_all(missing, name):
    status, printed = run(
        "cmake", "-GNinja", "-S", ROOT, "-Bbuild", "-DTFMT_WITH_PYTHON=ON", *without(missing)
    )
    assert status != 0
    assert f"tfmt cannot be built without {name}" in printed
    command = re.search(r"(?:apt-get install|install -c conda-forge) (.*?) Call Stack", printed)
    # The checks install these same packages, which shows that the names are right.
    scripts = (ROOT / "tools/setup.sh").read_text() + (ROOT / "tools/wheel").read_text()
    assert set(command[1].split()) <= set(re.split(r"[\s()]", scripts))
    assert len(command[1].split()) > 12
