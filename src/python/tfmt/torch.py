"""PyTorch state dicts in .tfmt files, called as `safetensors.torch` is.

Unlike there, `channels_last`, transposed weights and tied weights survive.
"""

from collections.abc import Mapping
from typing import Any

import torch

import tfmt
from tfmt import _numpy, _warnings
from tfmt._rules import Path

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
    if dtype.bit_width < 8:
        raise TypeError(
            f"{name!r} is {tensor.dtype}, whose elements take a byte each, "
            f"and tfmt's {dtype} packs two to a byte; save tensor.view(torch.uint8)"
        )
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


def _torch_dtype(tensor_dtype: tfmt.DType) -> torch.dtype:
    """The dtype in which PyTorch gets a tensor that is not quantized."""
    name = {"s4": "s8", "u4": "u8", "f4e2m1": "f32"}.get(tensor_dtype.name, tensor_dtype.name)
    return getattr(torch, _numpy.numpy_dtype(name).name, torch.float32)


def _to_torch(tensor: tfmt.Tensor) -> torch.Tensor:
    """Shares the memory where it can. 8-bit floats go as bytes, since older DLPack lacks them."""
    if tensor.quantization or not tensor.dtype.is_float or tensor.dtype.bit_width != 8:
        return torch.from_dlpack(tensor)
    dtype = _torch_dtype(tensor.dtype)
    if dtype == torch.float32:
        return torch.from_dlpack(tensor.astype("f32"))
    return torch.from_dlpack(tensor._plain_bits(None)[0]).view(dtype)


def _unknown_to_torch(name: str, array: tfmt.UnknownArray, data: memoryview) -> torch.Tensor:
    raw = torch.from_dlpack(tfmt.asarray(data, copy=True))
    if array.dtype in ("C64", "<c8") and not array.column_major:
        return raw.view(torch.complex64).reshape(array.shape)
    _warnings.warn(
        [f"tfmt does not have the dtype {array.dtype!r} of {name!r}, so it gives its bytes"]
    )
    return raw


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
    archive = tfmt.load(filename)._unjoined()
    tensors = {}
    first_at: dict[tuple[int, torch.dtype, int], tuple[torch.Tensor, torch.Tensor]] = {}
    unknown = archive.unknown
    for name in archive:
        if name in unknown:
            tensors[name] = _unknown_to_torch(name, unknown[name], archive.read_bytes(name)).to(
                device
            )
            continue
        tensor = _to_torch(archive[name])
        # Keeping the first one alive keeps its address from being used again.
        key = (tensor.data_ptr(), tensor.dtype, tensor.untyped_storage().nbytes())
        if key not in first_at:
            flat = tensor.as_strided((key[2] // tensor.element_size(),), (1,))
            first_at[key] = (tensor, flat.to(device))
        tensors[name] = first_at[key][1].as_strided(tensor.shape, tensor.stride())
    return tensors
