"""A StorageWriter and a StorageReader for `torch.distributed.checkpoint`.

A checkpoint is one sharded .tfmt archive, with a shard per rank. It replaces the previous one only
when every rank has finished, and `tfmt.load` and the command line read it like any other. All ranks
must see the same folder.
"""

import dataclasses
import io
import json
import os
import pickle
import secrets
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.planner import LoadItemType, WriteItem, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

import tfmt
from tfmt import _core
from tfmt._rules import Path
from tfmt.torch import _from_torch, _to_torch, _torch_dtype

__all__ = ["StorageReader", "StorageWriter"]

# Metadata, as JSON: the entries that are no tensors, and where each lies in a nested state dict.
_BYTES_KEY = "torch.bytes"
_PATHS_KEY = "torch.paths"


def _done(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _is_archive(checkpoint_id: Path) -> bool:
    return os.fspath(checkpoint_id).endswith(".tfmt")


class StorageWriter(dcp.StorageWriter):  # type: ignore[misc]
    """Writes the checkpoint `path`, a file such as "run/step-100.tfmt"."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rank: int | None = None

    def reset(self, checkpoint_id: Path | None = None) -> None:
        """Starts another save, to `checkpoint_id` if that is given."""
        self.path = checkpoint_id or self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        """Whether the path ends in .tfmt."""
        return _is_archive(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Notes the rank of this process. It refuses `use_collectives=False`."""
        if not kwargs.get("use_collectives", True):
            raise ValueError("ranks must agree on when all have finished: keep use_collectives on")
        self._rank = kwargs.get("rank")

    def prepare_local_plan(self, plan: dcp.SavePlan) -> dcp.SavePlan:
        """Makes the checkpoint's folder, and returns the plan unchanged."""
        os.makedirs(os.path.dirname(os.path.abspath(self.path)), exist_ok=True)
        return plan

    def prepare_global_plan(self, plans: list[dcp.SavePlan]) -> list[dcp.SavePlan]:
        """Numbers the plans, so that each rank writes a shard of its own."""
        return [dataclasses.replace(plan, storage_data=i) for i, plan in enumerate(plans)]

    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> Future[list[WriteResult]]:
        """Writes this rank's shard, which is not part of a checkpoint until `finish`."""
        # A planner may reuse the plan of an earlier save, so each rank names its part afresh,
        # and tells the coordinator through a last result.
        save_id = secrets.token_hex(16)
        rank = plan.storage_data if self._rank is None else self._rank
        writer = _core.Writer.create_part(self.path, save_id, rank)
        kept: list[tfmt.Tensor] = []
        try:
            results = [self._write(writer, i, planner.resolve_data(i), kept) for i in plan.items]
            writer.commit()
        finally:
            writer.close()
        return _done([*results, WriteResult(dcp.metadata.MetadataIndex(""), 0, save_id)])

    @staticmethod
    def _write(
        writer: _core.Writer, item: WriteItem, data: Any, kept: list[tfmt.Tensor]
    ) -> WriteResult:
        name = item.index.fqn
        if item.type == WriteItemType.BYTE_IO:
            tensor = tfmt.asarray(data.getvalue())
            writer.add(name, tensor, [], None)
        else:
            assert item.tensor_data is not None
            tensor = _from_torch(name, data.cpu(), {})
            place = item.tensor_data
            writer.add_piece(name, tensor, list(place.chunk.offsets), list(place.size))
            if data.is_cpu:
                kept.append(tensor)  # Only tensors that are still alive are tied to later ones.
        return WriteResult(item.index, tensor.nbytes, None)

    def finish(self, metadata: dcp.Metadata, results: list[list[WriteResult]]) -> None:
        """Joins the shards of all ranks, and replaces the previous checkpoint."""
        entries = metadata.state_dict_metadata.items()
        opaque = [name for name, entry in entries if isinstance(entry, dcp.BytesStorageMetadata)]
        notes = {_BYTES_KEY: json.dumps(opaque), _PATHS_KEY: json.dumps(metadata.planner_data)}
        _core.join_parts(self.path, [of_rank[-1].storage_data for of_rank in results], notes)


class StorageReader(dcp.StorageReader):  # type: ignore[misc]
    """Reads a checkpoint on any number of ranks, or any file that `tfmt.load` opens.

    Each rank reads only the parts that it needs. The entries that are no tensors are pickles, which
    are held to what `torch.load(weights_only=True)` takes. With `weights_only=False` they may be
    anything, and a checkpoint can then run any code.
    """

    def __init__(self, path: Path, *, map: bool = True, weights_only: bool = True) -> None:
        self.path = path
        self._weights_only = weights_only
        self._map = map
        self._archive: tfmt.Archive | None = None

    def reset(self, checkpoint_id: Path | None = None) -> None:
        """Starts another load, from `checkpoint_id` if that is given."""
        self.path = checkpoint_id or self.path
        self._archive = None

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        """Whether the path ends in .tfmt."""
        return _is_archive(checkpoint_id)

    def read_metadata(self, *args: Any, **kwargs: Any) -> dcp.Metadata:
        """Opens the checkpoint, and lists its entries."""
        archive = self._archive = tfmt.load(self.path, map=self._map)._unjoined()
        notes = archive.metadata
        opaque = set(json.loads(notes.get(_BYTES_KEY, "[]")))
        paths = json.loads(notes.get(_PATHS_KEY, "null"))
        entries: dict[str, Any] = {
            name: dcp.BytesStorageMetadata() if name in opaque else self._whole(archive, name)
            for name in archive
        }
        return dcp.Metadata(entries, paths and {name: tuple(path) for name, path in paths.items()})

    @staticmethod
    def _whole(archive: tfmt.Archive, name: str) -> dcp.TensorStorageMetadata:
        """One chunk, since the archive finds the pieces of a slice itself."""
        stored = archive.describe(name)
        size = torch.Size(stored.layout.shape)
        dtype = torch.float32 if stored.quantized else _torch_dtype(stored.layout.dtype)
        properties = dcp.metadata.TensorProperties(dtype)
        chunk = dcp.ChunkStorageMetadata(torch.Size([0] * len(size)), size)
        return dcp.TensorStorageMetadata(properties, size, [chunk])

    def set_up_storage_reader(
        self, metadata: dcp.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        """Does nothing, since `read_metadata` has opened the checkpoint."""

    def prepare_local_plan(self, plan: dcp.LoadPlan) -> dcp.LoadPlan:
        """Returns the plan unchanged."""
        return plan

    def prepare_global_plan(self, plans: list[dcp.LoadPlan]) -> list[dcp.LoadPlan]:
        """Returns the plans unchanged."""
        return plans

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> Future[None]:
        """Reads the slices that the plan asks for into the planner's tensors."""
        archive = self._archive
        if archive is None:
            raise RuntimeError("read_metadata must come before read_data")
        # A pickle that is refused must leave the state as it was, so all are checked first.
        pickles = {
            item.storage_index.fqn: self._read_pickle(archive, item.storage_index.fqn)
            for item in plan.items
            if item.type == LoadItemType.BYTE_IO
        }
        for item in plan.items:
            name = item.storage_index.fqn
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, io.BytesIO(pickles[name]))
                continue
            box = (
                slice(at, at + n) for at, n in zip(item.storage_offsets, item.lengths, strict=True)
            )
            target = planner.resolve_tensor(item).detach()
            target.copy_(_to_torch(archive.get_slice(name)[(*box, ...)]))
            planner.commit_tensor(item, target)
        return _done(None)

    def _read_pickle(self, archive: tfmt.Archive, name: str) -> bytes:
        """Bytes that are safe for the planner, which unpickles anything that it is given."""
        stored = bytes(archive[name].raw())
        if not self._weights_only:
            return stored
        try:
            value = torch.load(io.BytesIO(stored), weights_only=True)
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(
                f"the entry {name!r} holds more than plain values and tensors, so loading it could "
                "run code; allow its classes with torch.serialization.safe_globals, or pass "
                "weights_only=False to StorageReader if you trust the checkpoint"
            ) from error
        # The planner gets a new pickle, in case the two unpicklers read the stored one differently.
        safe = io.BytesIO()
        torch.save(value, safe)
        return safe.getvalue()
