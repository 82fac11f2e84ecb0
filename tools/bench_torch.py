"""Times torch.distributed on colld and on Gloo, in the same processes: `make bench-torch`.

The two take turns. A figure is the median over the rounds of the slowest rank's mean.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

ROUNDS = 21

Action = Callable[[], object]


def all_reduce(size: int, group: dist.ProcessGroup) -> Action:
    return partial(dist.all_reduce, torch.zeros(size // 4), group=group)


def pooled_all_reduce(size: int) -> Action:
    cpu = torch.device("cpu")
    backend = dist.group.WORLD._get_backend(cpu)
    tensor = backend.allocate_tensor(size // 4, dtype=torch.float32, device=cpu)
    return partial(dist.all_reduce, tensor.zero_())


def training_step(group: dist.ProcessGroup | None) -> Action:
    """32 MiB of gradients for a batch of 8, so that communication matters."""
    model: nn.Module = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(8)))
    if group is not None:
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(8, 1024)

    def step() -> None:
        optimizer.zero_grad(set_to_none=False)
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def time_round(action: Action, repeats: int) -> float:
    action()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        action()
    seconds = torch.tensor((time.perf_counter() - start) / repeats)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(title: str, repeats: int, **actions: Action) -> None:
    rounds: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(ROUNDS):
        for name, action in actions.items():
            rounds[name].append(time_round(action, repeats) * 1e6)
    if dist.get_rank() == 0:
        ratio = statistics.median(rounds["gloo"]) / statistics.median(rounds["colld"])
        figures = [
            f"{name} {statistics.median(times):,.1f} µs ({min(times):,.1f} to {max(times):,.1f})"
            for name, times in rounds.items()
        ]
        print(f"{title}: {', '.join(figures)}; gloo / colld = {ratio:.1f}", flush=True)


def main() -> None:
    torch.set_num_threads(1)  # as under torchrun
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    rank, size = int(os.environ["COLLD_RANK"]), int(os.environ["COLLD_SIZE"])
    store = dist.FileStore(str(Path(tempfile.gettempdir(), os.environ["COLLD_GROUP"])), size)
    dist.init_process_group("colld", store=store, rank=rank, world_size=size)
    groups = {"colld": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
    for title, length, repeats in (
        ("4 B", 4, 1000),
        ("1 MiB", 1 << 20, 50),
        ("25 MiB", 25 << 20, 8),
    ):
        actions = {name: all_reduce(length, group) for name, group in groups.items()}
        compare(f"all_reduce {title}", repeats, **actions, colld_pooled=pooled_all_reduce(length))
    steps = {name: training_step(group) for name, group in groups.items()}
    compare("DDP step", 4, **steps, no_communication=training_step(None))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
