"""From a GGUF file back to a model's folder.

The converter is traced on the tensors that the config implies, and its moves are turned around.
"""

import collections
import json
import math
import os
import tempfile
from typing import IO, Any

import numpy as np

from tfmt import _core
from tfmt._llama_cpp import process, steps
from tfmt._llama_cpp.headers import safetensors_header
from tfmt._llama_cpp.inverse import fills, inverse, without_repeats
from tfmt._llama_cpp.records import (
    Derivation,
    DerivedTensor,
    Job,
    Move,
    Output,
    Shape,
    Source,
    Trace,
    computed_name,
    some_names,
)

_DTYPES = {"bfloat16": "bf16", "float16": "f16"}


def derive_folder(reader: _core.Reader, folder: str, script: str, allow: list[str]) -> Derivation:
    config = _core.plain_config(folder)
    layouts = {name: reader.describe(name)[0][0] for name in reader.names()}
    dtype = _model_dtype(layouts, config)
    job = Job(script, os.path.abspath(folder), config, dtype)
    trace, _ = process.trace(job)
    if _unexplained(layouts, trace) == ["output.weight"]:
        trace, _ = process.trace(job._replace(unties=True))
    _check_is_same_model(reader, layouts, trace)

    outputs = {each.name: each for each in trace.outputs if each.name in layouts}
    moves: dict[str, list[Move]] = collections.defaultdict(list)
    for output in outputs.values():
        for move in output.moves:
            moves[move.source].append(inverse(move, output.name))
    moves = {name: without_repeats(each) for name, each in moves.items()}
    notes = _check_all_come_back(layouts, trace, moves, allow)

    undoer = _Undoer(reader, outputs, dtype)
    tensors = [
        undoer.derived(name, source.shape, moves[name])
        for name, source in sorted(trace.sources.items())
        if name in moves
    ]
    with tempfile.TemporaryFile() as file:
        undoer.write(file)
        return Derivation(tensors, process.mapped(file), folder, False, notes)


def _model_dtype(layouts: dict[str, _core.Layout], config: str) -> str:
    """The dtype of most plain weights, or the config's if the large ones are all quantized."""
    counts: collections.Counter[str] = collections.Counter()
    for layout in layouts.values():
        counts["" if layout.format.encoding else layout.dtype.name] += math.prod(layout.shape)
    most = counts.most_common(1)[0][0] if counts else ""
    if most in ("f32", "f16", "bf16"):
        return most
    keys = json.loads(config)
    keys = (keys.get("text_config") or {}) | {key: each for key, each in keys.items() if each}
    return _DTYPES.get(str(keys.get("dtype") or keys.get("torch_dtype")), "f32")


def _unexplained(layouts: dict[str, _core.Layout], trace: Trace) -> list[str]:
    made = {output.name for output in trace.outputs}
    return [name for name in layouts if name not in made]


def _check_is_same_model(
    reader: _core.Reader, layouts: dict[str, _core.Layout], trace: Trace
) -> None:
    """The counts of heads decide how values move, even where no shape shows them."""
    differences = [
        f"{key} is {ours} in the file, but {theirs} by the config"
        for key, ours in reader.metadata().items()
        if key == "general.architecture" or key.endswith(("head_count", "head_count_kv"))
        if str(theirs := trace.settings.get(key, ours)) != ours and not ours.startswith("[")
    ]
    differences += [
        f"{output.name!r} has the shape {layouts[output.name].shape} in the file, but "
        f"{output.shape} by the config"
        for output in trace.outputs
        if output.name in layouts and output.moves
        if _squeezed(output.shape) != _squeezed(layouts[output.name].shape)
    ]
    if differences:
        raise ValueError(f"--config names another model: {differences[0]}")


def _squeezed(shape: Shape) -> Shape:
    """llama-quantize drops outer axes of extent 1."""
    return tuple(size for size in shape if size != 1)


def _check_all_come_back(
    layouts: dict[str, _core.Layout], trace: Trace, moves: dict[str, list[Move]], allow: list[str]
) -> list[str]:
    """Refuses what the folder would lack. Returns notes on the losses that are allowed."""
    readers = {name: output for output in trace.outputs for name in output.reads}
    lost: dict[str, list[str]] = collections.defaultdict(list)
    partial = []
    for name, source in trace.sources.items():
        output = readers.get(name)
        if name in moves:
            partial += [] if fills(moves[name], math.prod(source.shape)) else [name]
        elif output is None:
            lost["llama.cpp's converter does not store them as tensors"].append(name)
        elif output.name not in layouts:
            lost["the file lacks what llama.cpp's converter makes of them"].append(name)
        else:
            lost[f"llama.cpp's converter applies {output.obstacle}, which tfmt cannot undo"].append(
                name
            )
    losses = [
        ("unloadable", f"the folder would lack {some_names(names)}, because {why}")
        for why, names in lost.items()
    ]
    if partial:
        text = f"llama.cpp's converter keeps only a part of {some_names(partial)}"
        losses.append(("values", f"{text}, so the folder would have zeros for the rest"))
    if extra := _unexplained(layouts, trace):
        text = f"the config's model has no place for {some_names(extra)}"
        losses.append(("values", f"{text}, which the folder would lack"))
    for kind, text in losses:
        if kind not in allow:
            raise ValueError(f"{text}; to accept this, pass --allow {kind}")
    return [text.replace("would lack", "lacks").replace("would have", "has") for _, text in losses]


class _Undoer:
    """Undoes the converter's arithmetic, and its widening of small tensors to f32."""

    def __init__(self, reader: _core.Reader, outputs: dict[str, Output], dtype: str) -> None:
        self._reader, self._outputs, self._dtype = reader, outputs, dtype
        self._computed: dict[str, str] = {}  # The name of each tensor once it is undone.

    def derived(self, name: str, shape: Shape, moves: list[Move]) -> DerivedTensor:
        sources = list(dict.fromkeys(move.source for move in moves))
        layouts = [self._reader.describe(source)[0][0] for source in sources]
        forms = {"" if each.format.encoding else each.dtype.name for each in layouts}
        has_steps = any(self._outputs[source].steps for source in sources)
        if not has_steps and ("" in forms or (len(forms) == 1 and forms != {"f32"})):
            return DerivedTensor(name, None, shape, moves)
        is_narrow = self._dtype != "f32" and all(map(self._was_narrow, sources))
        if has_steps:
            moves = [move._replace(source=self._undone(move.source)) for move in moves]
        return DerivedTensor(name, self._dtype if is_narrow else "f32", shape, moves)

    def _values(self, source: str) -> Any:
        return np.asarray(self._reader.get(source))

    def _was_narrow(self, source: str) -> bool:
        """Whether the converter would make these values from ones in the model's dtype."""
        values, done = self._values(source), self._outputs[source].steps
        with np.errstate(over="ignore"):
            narrow = steps.undo(values, done).astype(_core.DType(self._dtype).dtype)
            again = steps.apply(narrow, done).astype(values.dtype)
        # PyTorch's exponential may differ from NumPy's in the last bits.
        tolerance = 1e-6 * any(name == "exp" for name, _ in done)
        return np.allclose(again.astype("f4"), values.astype("f4"), rtol=tolerance, atol=0)

    def _undone(self, source: str) -> str:
        return self._computed.setdefault(source, computed_name(len(self._computed)))

    def write(self, file: IO[bytes]) -> None:
        """Writes the tensors that `derived` has asked for, as a safetensors file."""
        shapes = {new: self._outputs[source].shape for source, new in self._computed.items()}
        file.write(safetensors_header({new: Source("f32", each) for new, each in shapes.items()}))
        for source in self._computed:
            values = self._values(source)
            undone = steps.undo(values, self._outputs[source].steps)
            if np.any(np.isnan(undone) & ~np.isnan(values)):
                raise ValueError(f"{source!r} has values that llama.cpp's converter cannot make")
            file.write(undone.tobytes())
        file.flush()
