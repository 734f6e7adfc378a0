"""Writes src/encoding/built_in/ggml_grids.cc, the constants of ggml's IQ types, from `gguf`."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from gguf import quants

GRIDS: dict[str, Any] = {
    "Iq2Xxs": quants.IQ2_XXS,
    "Iq2Xs": quants.IQ2_XS,
    "Iq2S": quants.IQ2_S,
    "Iq3Xxs": quants.IQ3_XXS,
    "Iq3S": quants.IQ3_S,
    "Iq1": quants.IQ1_S,
}
HEAD = """\
// Written by tools/ggml_grids.py. The grids are constants of the IQ types, which ggml defines
// (https://github.com/ggml-org/ggml, MIT licence).

#include "encoding/built_in/ggml_grids.h"

namespace tfmt {

// clang-format off
"""


def main() -> None:
    text = HEAD
    for name, kind in GRIDS.items():
        kind.init_grid()
        grid = np.asarray(kind.grid)
        levels, digits = np.unique(grid.ravel().astype(int), return_inverse=True)
        lines = textwrap.wrap("".join(map(str, digits)), 88)
        text += f"const GgmlGrid k{name}Grid = {{{grid.shape[-1]}, "
        text += f"{{{', '.join(map(str, levels))}}},\n"
        text += "\n".join(f'    "{line}"' for line in lines) + "};\n"
    path = Path(__file__).parent.parent / "src/encoding/built_in/ggml_grids.cc"
    path.write_text(text + "// clang-format on\n\n}  // namespace tfmt\n")


if __name__ == "__main__":
    main()
