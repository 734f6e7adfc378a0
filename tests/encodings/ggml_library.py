"""ggml's own C code, from the libraries of conda-forge's llama.cpp."""

import ctypes
import functools
import subprocess
from pathlib import Path

import numpy as np

TYPES = {
    **{"q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "q2_k": 10, "q3_k": 11, "q4_k": 12},
    **{"q5_k": 13, "q6_k": 14, "q8_k": 15, "iq2_xxs": 16, "iq2_xs": 17, "iq3_xxs": 18, "iq1_s": 19},
    **{"iq4_nl": 20, "iq3_s": 21, "iq2_s": 22, "iq4_xs": 23, "iq1_m": 29, "tq2_0": 35, "mxfp4": 39},
    **{"nvfp4": 40, "q1_0": 41},
}
POINTER, LONG = ctypes.c_void_p, ctypes.c_int64


@functools.cache
def symbols_of(library):
    return subprocess.check_output(["nm", "-D", library], text=True).split()


class InitParams(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", POINTER), ("no_alloc", ctypes.c_bool))


class Ggml:
    def __init__(self, prefix):
        self.folder = Path(prefix) / "lib"
        self.base = ctypes.CDLL(str(self.folder / "libggml-base.so"), ctypes.RTLD_GLOBAL)
        for name in ("ggml_init", "ggml_new_tensor_2d", "ggml_get_data"):
            getattr(self.base, name).restype = POINTER
        self.base.ggml_row_size.restype = ctypes.c_size_t
        self.base.ggml_free(POINTER(self.base.ggml_init(InitParams(1024))))

    def decode(self, name, data, out):
        function = getattr(self.base, "dequantize_row_" + name.replace("_k", "_K"))
        function(POINTER(data.ctypes.data), POINTER(out.ctypes.data), LONG(out.size))
        return out

    def quantize(self, name, values):
        rows, columns = values.shape
        out = np.empty(rows * self.base.ggml_row_size(TYPES[name], LONG(columns)), np.uint8)
        pointers = POINTER(values.ctypes.data), POINTER(out.ctypes.data)
        self.base.ggml_quantize_chunk(
            TYPES[name], *pointers, LONG(0), LONG(rows), LONG(columns), None
        )
        return out

    def repack(self, name, data, shape):
        """Calls the instance of ggml's template `repack<block, run, rows>` for `name`."""
        kind, _, size = name.rpartition("_")
        rows, run = size.split("x")
        library = self.folder / "libggml-cpu.so"
        block = "block_" + kind.replace("_k", "_K")
        start = f"_ZN4ggml3cpu6repack6repackI{len(block)}{block}Ll{run}ELl{rows}EEE"
        (symbol,) = [word for word in symbols_of(library) if word.startswith(start)]
        context = POINTER(self.base.ggml_init(InitParams(data.size + 4096)))
        tensor = POINTER(
            self.base.ggml_new_tensor_2d(context, TYPES[kind], *map(LONG, shape[::-1]))
        )
        function = getattr(ctypes.CDLL(str(library)), symbol)
        assert function(tensor, POINTER(data.ctypes.data), ctypes.c_size_t(data.size)) == 0
        packed = ctypes.string_at(self.base.ggml_get_data(tensor), data.size)
        self.base.ggml_free(context)
        return packed
