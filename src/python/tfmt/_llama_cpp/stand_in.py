"""The folder that the converter is shown in place of the model's.

It has the model's small files, but none of its code and no quantization. Its safetensors files end
after their headers, and the two ways in which the converter reads them lead to `StandIn`. So a
converter that reads them in any other way fails, and never sees wrong values.
"""

import functools
import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tfmt import _core
from tfmt._llama_cpp.addresses import Addresses
from tfmt._llama_cpp.headers import safetensors_dtype, safetensors_header
from tfmt._llama_cpp.records import Move, Shape, Source, Weight

_INDEX = "model.safetensors.index.json"
_WEIGHTS_AND_CODE = (".safetensors", ".index.json", ".bin", ".py")


def as_torch(array: Any) -> Any:
    """NumPy's and ml_dtypes's names of dtypes are PyTorch's too."""
    bits = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return torch.from_numpy(bits).view(torch_dtype(array.dtype)).reshape(array.shape)


def torch_dtype(dtype: Any) -> Any:
    return getattr(torch, _core.DType(dtype).dtype.name)


def random_array(seed: str, dtype: Any, shape: Shape) -> Any:
    values = np.random.default_rng(zlib.crc32(seed.encode())).random(shape, np.float32)
    values -= np.float32(0.5)
    values *= np.float32(4)
    return values.astype(_core.DType(dtype).dtype)


class StandIn:
    def __init__(
        self,
        weights: dict[str, Weight],
        sources: dict[str, Source],
        read: Callable[[str], _core.Tensor] | None,
    ) -> None:
        """Without `read`, the sources have random values."""
        self.weights = weights
        self.sources = sources
        self.source_names = ["", *sources]
        self.loaded: set[str] = set()
        self.read = read
        self._numbers = {name: number for number, name in enumerate(self.source_names)}
        self._files: dict[Path, list[str]] = {}

    def addresses(self, name: str) -> Addresses:
        weight = self.weights[name]
        shape = list(weight.shape)
        if weight.transposed:
            shape[-2:] = shape[-1], shape[-2]
        if len(weight.parts) == 1:
            ((source, first),) = weight.parts
            whole = Addresses.of(self._numbers[source], tuple(shape), first)
        else:
            each = (shape[0] * shape[1] // len(weight.parts), shape[2])
            parts = [Addresses.of(self._numbers[part], each, first) for part, first in weight.parts]
            whole = Addresses.join(parts, 0).reshape(shape)
        return whole.swap(-2, -1) if weight.transposed else whole

    def gather(self, moves: list[Move], dtype: str, shape: Shape) -> Any:
        names = {move.source for move in moves}
        if self.read:
            self.loaded |= names
        read = self.read or (lambda name: _core.asarray(random_array(name, *self.sources[name])))
        return np.asarray(_core.gather(moves, {name: read(name) for name in names}, dtype, shape))

    def values(self, name: str) -> Any:
        """A new array, which the converter may write to."""
        dtype, shape, *_ = self.weights[name]
        if 0 in shape:
            return np.empty(shape, _core.DType(dtype).dtype)
        return self.gather(self.addresses(name).moves(self.source_names), dtype, shape)

    def build(self, original: Path, config: str, place: Path) -> None:
        _link_small_files(original, place)
        (place / "config.json").write_text(config, "utf-8")
        files = _shards_of(original, list(self.weights))
        for name, file in files.items():
            self._files.setdefault(place / file, []).append(name)
        for path, names in self._files.items():
            path.write_bytes(safetensors_header({n: Source(*self.weights[n][:2]) for n in names}))
        (place / _INDEX).write_text(json.dumps({"weight_map": files}))

    def serve(self, gguf: Any) -> None:
        """Takes over the reading of the files. Each handle on a tensor gets a `weight_name`."""
        import safetensors

        safe_open = safetensors.safe_open
        safetensors.safe_open = lambda path, *args, **kwargs: (
            _OpenFile(self, self._files[Path(path)])
            if Path(path) in self._files
            else safe_open(path, *args, **kwargs)
        )
        if not hasattr(gguf.utility, "SafetensorsLocal"):
            return
        parse = gguf.utility.SafetensorsLocal.__init__

        def parse_and_serve(file: Any, path: Path) -> None:
            parse(file, path)
            for name in self._files.get(Path(path), ()):
                file.tensors[name].weight_name = name
                file.tensors[name].mmap_bytes = functools.partial(self._bytes, name)

        gguf.utility.SafetensorsLocal.__init__ = parse_and_serve

    def _bytes(self, name: str) -> Any:
        return self.values(name).reshape(-1).view(np.uint8)


class _OpenTensor:
    """It answers as a slice of the safetensors package does."""

    def __init__(self, model: StandIn, name: str) -> None:
        self._model, self.weight_name = model, name

    def get_dtype(self) -> str:
        return safetensors_dtype(self._model.weights[self.weight_name].dtype)

    def get_shape(self) -> list[int]:
        return list(self._model.weights[self.weight_name].shape)

    def __getitem__(self, key: Any) -> Any:
        return as_torch(self._model.values(self.weight_name))[key]


class _OpenFile:
    """It answers as safetensors.safe_open does."""

    def __init__(self, model: StandIn, names: list[str]) -> None:
        self._model, self._names = model, names

    def __enter__(self) -> "_OpenFile":
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def keys(self) -> list[str]:
        return sorted(self._names)

    def get_slice(self, name: str) -> _OpenTensor:
        return _OpenTensor(self._model, name)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...]


def _link_small_files(original: Path, place: Path) -> None:
    place.mkdir()
    for name in os.listdir(original):
        is_config = name == "config.json" or ("quant" in name and name.endswith("config.json"))
        if not is_config and not name.endswith(_WEIGHTS_AND_CODE):
            (place / name).symlink_to(original / name)


def _shards_of(original: Path, names: list[str]) -> dict[str, str]:
    """Keeps the original's shards apart, since they give the converter its order of tensors."""
    try:
        files = dict(json.loads((original / _INDEX).read_bytes())["weight_map"])
    except (OSError, ValueError, KeyError, TypeError):
        files = {}
    numbers = {file: n for n, file in enumerate(sorted(set(map(str, files.values()))))}
    # A quantized layer has arrays with other names than its weight.
    files = {name.rpartition(".")[0]: file for name, file in files.items()} | files
    shards = (files.get(name, files.get(name.rpartition(".")[0])) for name in names)
    if len(numbers) < 2:
        return dict.fromkeys(names, "model.safetensors")
    return {
        name: f"model-{numbers.get(str(file), 0) + 1:05}-of-{len(numbers):05}.safetensors"
        for name, file in zip(names, shards, strict=True)
    }
