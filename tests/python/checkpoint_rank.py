"""One rank of a checkpoint: checkpoint_rank.py COUNT RANK save|load|die|cache STEP"""

import os
import signal
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

from tfmt.distributed import StorageReader, StorageWriter

count, rank, action, step = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", world_size=count, rank=rank)
mesh = init_device_mesh("cpu", (count,))


def state_at(step):
    values = torch.arange(70.0).reshape(7, 10) + step
    placed = {
        "rows": (values.bfloat16(), Shard(0)),
        "columns": (values, Shard(1)),
        "one_row": (values[:1], Shard(0)),
        "empty": (values[:0], Replicate()),
        "everywhere": (values[0, 0], Replicate()),
    }
    model = {name: distribute_tensor(x, mesh, [place]) for name, (x, place) in placed.items()}
    return {"model": model, "step": step}


class DyingPlanner(dcp.DefaultSavePlanner):
    written = 0

    def resolve_data(self, item):
        self.written += 1
        if rank == 1 and self.written == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().resolve_data(item)


if action == "load":
    state, expected = state_at(-1), state_at(step)
    dcp.load(state, storage_reader=StorageReader("run/state.tfmt"))
    assert state["step"] == step
    for name, tensor in expected["model"].items():
        assert torch.equal(state["model"][name].to_local(), tensor.to_local()), name
elif action == "cache":
    for each in range(step - 2, step + 1):
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        dcp.save(state_at(each), storage_writer=StorageWriter("run/state.tfmt"), planner=planner)
else:
    planner = DyingPlanner() if action == "die" else None
    dcp.save(state_at(step), storage_writer=StorageWriter("run/state.tfmt"), planner=planner)
dist.barrier()
os._exit(0)  # gloo's threads sometimes abort while Python shuts down, with any writer.
