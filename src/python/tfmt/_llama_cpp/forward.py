"""From a model's folder to a GGUF file."""

import contextlib
import os

from tfmt import _core, _remote
from tfmt._llama_cpp import process
from tfmt._llama_cpp.records import (
    Derivation,
    DerivedTensor,
    Job,
    Output,
    Source,
    Weight,
    computed_name,
    some_names,
    whole,
)

_MOST_WARNINGS = 4


def derive_gguf(
    reader: _core.Reader, path: str, script: str, exclude: list[str], has_rules_for_codes: bool
) -> Derivation:
    place, raw_because, tensors, dtype = _core.plain_folder(reader)
    if raw_because:
        raise ValueError(
            f"the input's quantized weights are raw arrays ({raw_because}); decode it with the "
            "program that quantized it"
        )
    weights = {name: Weight(*rest) for name, *rest in tensors}
    # The converter fails on a tensor that it does not know, so it is not shown excluded ones.
    listed = list(weights)
    matches = sorted({n for glob in exclude for n in _core.names_matching(listed, glob)})
    hidden = {listed[number]: weights.pop(listed[number]) for number in matches}
    names = sorted({source for weight in weights.values() for source, _ in weight.parts})
    layouts = {name: reader.describe(name)[0][0] for name in names}
    sources = {name: Source(each.dtype.name, each.shape) for name, each in layouts.items()}
    encoded = {name for name, layout in layouts.items() if layout.format.encoding}
    config = _core.plain_config(os.fsdecode(place))
    with contextlib.ExitStack() as cleanup:
        folder = os.path.abspath(os.fsdecode(place))
        if _core.is_url(path):
            remote = _remote.open_inputs[path]
            folder, path = cleanup.enter_context(_remote.small_files_of(remote)), remote.url
        trace, computed = process.trace(Job(script, folder, config, dtype, path, weights, sources))

    def derived(number: int, output: Output) -> DerivedTensor:
        name, wanted, shape, moves, *_ = output
        if output.obstacle or output.steps:
            return DerivedTensor(name, None, shape, [whole(computed_name(number), shape)])
        # The converter asks for f32 among narrower weights only where llama.cpp needs it.
        keeps_codes = wanted != "f32" or dtype == "f32"
        has_codes = any(move.source in encoded for move in moves)
        return DerivedTensor(name, None if has_codes and keeps_codes else wanted, shape, moves)

    result = [derived(*each) for each in enumerate(trace.outputs)]
    taken = {tensor.name for tensor in result}
    # The rule then finds these, and leaves them out.
    result += [DerivedTensor(n, dtype, w.shape, []) for n, w in hidden.items() if n not in taken]
    moved = {move.source for tensor in result for move in tensor.moves}
    if (decoded := sorted(encoded & trace.loaded - moved)) and not has_rules_for_codes:
        raise ValueError(
            f"llama.cpp's converter computes other values from {some_names(decoded)}, so their "
            f"codes cannot stay; to store the results as {dtype}, pass --requantize"
        )
    notes = [f"llama.cpp's converter warns: {line}" for line in trace.warnings[:_MOST_WARNINGS]]
    if len(trace.warnings) > _MOST_WARNINGS:
        notes.append(f"llama.cpp's converter has {len(trace.warnings)} warnings in all")
    return Derivation(result, computed, "", not has_rules_for_codes, notes)
