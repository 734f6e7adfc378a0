"""PyTorch state dicts in .tfmt files, called as `safetensors.torch` is.

Unlike there, `channels_last`, transposed weights and tied weights survive.
"""

from collections.abc import Mapping
from typing import Any

import torch

import tfmt
from tfmt._files import Path

__all__ = ["load_file", "save_file"]

_Storages = dict[tuple[torch.device, int], tuple[torch.UntypedStorage, memoryview]]


def _from_torch(name: str, tensor: Any, storages: _Storages) -> tfmt.Tensor:
    """A view with exactly the tensor's strides, which DLPack does not keep on axes of extent 1.

    `storages` has each storage on the CPU once, so that ties survive the move there.
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name!r} is {type(tensor).__name__}, not a torch.Tensor")
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        raise ValueError(f"{name!r} is not a dense tensor with values; make it one first")
    tensor = tensor.detach().resolve_neg()
    if type(tensor) is not torch.Tensor:
        raise TypeError(f"{name!r} is a {type(tensor).__name__}; for shards use tfmt.distributed")
    try:
        dtype = tfmt.DType(tensor.dtype)
    except TypeError:
        raise TypeError(f"{name!r} is {tensor.dtype}, which tfmt has no dtype for") from None
    if tensor.numel() == 0:
        return tfmt.empty(tensor.shape, dtype)
    storage = tensor.untyped_storage()
    key = (tensor.device, storage.data_ptr())
    if key not in storages or storages[key][0].nbytes() < storage.nbytes():
        whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        storages[key] = (storage, tfmt.from_dlpack(whole.cpu()).raw())
    memory = storages[key][1]
    offset = int(tensor.storage_offset())
    return tfmt.frombuffer(memory, tensor.shape, dtype, strides=tensor.stride(), offset=offset)


def save_file(
    tensors: Mapping[str, torch.Tensor], filename: Path, metadata: Mapping[str, str] | None = None
) -> None:
    """Saves atomically. Strides that leave no gaps are kept; other views are stored row-major."""
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save_file takes a dict of tensors first, not {type(tensors).__name__}")
    storages: _Storages = {}
    tfmt.save(filename, {n: _from_torch(n, t, storages) for n, t in tensors.items()}, metadata)


def load_file(filename: Path, device: str | int | torch.device = "cpu") -> dict[str, torch.Tensor]:
    """Loads a .tfmt or safetensors file. On the CPU, tensors are mapped copy-on-write.

    Blocked tensors come row-major, and quantized ones as float32.
    """
    archive = tfmt.load(filename)
    tensors = {}
    first_at: dict[tuple[int, torch.dtype, int], tuple[torch.Tensor, torch.Tensor]] = {}
    for name, stored in archive.items():
        tensor = torch.from_dlpack(stored)
        # Keeping the first one alive keeps its address from being used again.
        key = (tensor.data_ptr(), tensor.dtype, tensor.untyped_storage().nbytes())
        if key not in first_at:
            flat = tensor.as_strided((key[2] // tensor.element_size(),), (1,))
            first_at[key] = (tensor, flat.to(device))
        tensors[name] = first_at[key][1].as_strided(tensor.shape, tensor.stride())
    return tensors
