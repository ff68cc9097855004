"""What the scripts that train in several gloo processes share, and how a test runs one.

Each is run as `python SCRIPT FOLDER PROCESSES`. They meet in the folder, and leave their errors there.
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

from eft.dropin import HOME


def shard_layers(model):
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    return model


WRAPPERS = {
    "ddp": DistributedDataParallel,
    "fsdp": lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu")),
    "fully_shard": shard_layers,
}


def train(model, u, weight=1):
    for _ in range(2):
        (weight * model(u).sin().mean()).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= parameter.grad
                parameter.grad = None


def write_errors(find_errors):
    """Calls the function in every process, and writes each case's total. Some versions of gloo print."""

    def work(rank):
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=processes)
        torch.manual_seed(0)
        totals = {}
        for name, value in find_errors().items():
            dist.all_reduce(total := torch.tensor(float(value)))
            totals[name] = total.item()
        if rank == 0:
            (folder / "errors.json").write_text(json.dumps(totals))
        dist.destroy_process_group()

    folder, processes = Path(sys.argv[1]), int(sys.argv[2])
    torch.multiprocessing.start_processes(work, nprocs=processes, start_method="fork")


def read_errors(script, processes, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", HOME)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, Path(__file__).with_name(script), tmp_path, str(processes)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads((tmp_path / "errors.json").read_text())
