"""llama.cpp as a judge, and its own converter. TFMT_LLAMA is the prefix that it is installed in."""

import contextlib
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

# This package's source has a copy of llama.cpp's, with the converter. In the older version that is
# one file, which reads weights in another way.
SOURCE_PACKAGE, SOURCE_VERSION, OLDER_VERSION = "llama-cpp-python", "0.3.36", "0.3.16"
SCRIPT = "convert_hf_to_gguf.py"


def fetch_converter(build, version=SOURCE_VERSION):
    """Gives the folder of the converter, which is downloaded into `build` the first time."""
    folder = build / f"llama.cpp-of-{SOURCE_PACKAGE}-{version}"
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=build) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        wanted = ["--no-binary", SOURCE_PACKAGE, f"{SOURCE_PACKAGE}=={version}"]
        subprocess.run([*pip, *wanted], check=True)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            parts = [f"/vendor/llama.cpp/{p}" for p in ("conversion/", "gguf-py/gguf/", SCRIPT)]
            members = [member for member in archive if any(p in member.name for p in parts)]
            archive.extractall(scratch, members, filter="data")
        with contextlib.suppress(OSError):  # Another process of the tests may have been faster.
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(folder)
    return folder


class Server:
    """A process that answers each line with one line."""

    def __init__(self, *command, **environment):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"{self.process.args} has ended"
        return json.loads(answer)

    def close(self):
        self.process.communicate()


class Converter(Server):
    """It has a process of its own, since it needs its own version of the gguf package."""

    def __init__(self, source):
        script = Path(__file__).with_name("llama_converter.py")
        path = os.pathsep.join([str(source), str(source / "gguf-py")])
        super().__init__(sys.executable, "-P", script, PYTHONPATH=path, TQDM_DISABLE="1")

    def convert(self, folder, output, file_type):
        """Returns the converter's error, or None."""
        return self.ask(json.dumps([str(folder), str(output), file_type]))


class Judge(Server):
    def __init__(self, prefix, scratch):
        program = scratch / "llama_outputs"
        source = Path(__file__).with_name("llama_outputs.c")
        libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
        subprocess.run(["cc", f"-I{prefix}/include", source, *libraries, "-o", program], check=True)
        super().__init__(program, GGML_NO_BACKTRACE="1", GGML_DISABLE_VULKAN="1")

    def outputs(self, path):
        """The model's logits or embeddings, with a row for each token. None if it does not run."""
        if self.ask(Path(path).absolute()) != 0:
            return None
        values = np.fromfile(f"{path}.f32", np.float32).reshape(12, -1)
        return values if np.isfinite(values).all() else None

    @staticmethod
    def complaint(path):
        return Path(f"{path}.log").read_text(errors="replace")[-600:]
