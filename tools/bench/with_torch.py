"""Times torch.distributed on colld and on Gloo, in the same processes: `make bench-torch`.

The two take turns. A figure is the median over the rounds of the slowest rank's mean. The daemon
and each rank have a session of their own, as a service and torchrun's workers do.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from contenders import Layout, daemons, run_all
from hosts import LOCAL
from report import MISSED, ROOT, figure, in_words, publish, size_label, table, with_rounds
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

RANKS = 2
DDP_TARGET = 1.15
DECODING_TARGET = 10
TIMEOUT_SECONDS = 600

Action = Callable[[], object]


def all_reduce(size: int, group: dist.ProcessGroup) -> Action:
    return partial(dist.all_reduce, torch.zeros(size // 4), group=group)


def pooled_all_reduce(size: int) -> Action:
    cpu = torch.device("cpu")
    backend = dist.group.WORLD._get_backend(cpu)
    tensor = backend.allocate_tensor(size // 4, dtype=torch.float32, device=cpu)
    return partial(dist.all_reduce, tensor.zero_())


def training_step(group: dist.ProcessGroup, communicates: bool = True) -> Action:
    """32 MiB of gradients for a batch of 8, so that communication matters."""
    layers = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(8)))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group)
    if not communicates:
        model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(8, 1024)

    def step() -> None:
        optimizer.zero_grad(set_to_none=False)
        model(batch).square().mean().backward()
        optimizer.step()

    return step


class Decoder:
    """One rank's share of a tensor-parallel transformer: its heads, and its part of each MLP.

    A layer ends both with an all-reduce. The weights and the cached context are random."""

    WIDTH, LAYERS, HEAD, CONTEXT = 512, 6, 64, 128

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group
        self.communicating = 0.0
        width, share = self.WIDTH, self.WIDTH // RANKS
        shapes = [(width, 3 * share), (share, width), (width, 4 * share), (4 * share, width)]
        self.layers = [[torch.randn(s) / s[0] ** 0.5 for s in shapes] for _ in range(self.LAYERS)]
        self.caches = torch.randn(self.LAYERS, 2, 1, share // self.HEAD, self.CONTEXT, self.HEAD)
        self.state = torch.ones(1, width)
        self.position = 0

    def _sum(self, part: Tensor) -> Tensor:
        start = time.perf_counter()
        dist.all_reduce(part, group=self.group)
        self.communicating += time.perf_counter() - start
        return part

    @torch.no_grad()
    def token(self) -> None:
        norm = partial(nn.functional.layer_norm, normalized_shape=[self.WIDTH])
        state = norm(self.state)
        for (qkv, out, up, down), cache in zip(self.layers, self.caches, strict=True):
            heads = (norm(state) @ qkv).view(3, 1, -1, 1, self.HEAD)
            cache[..., self.position, :] = heads[1:, ..., 0, :]
            attended = nn.functional.scaled_dot_product_attention(heads[0], *cache)
            state = state + self._sum(attended.view(1, -1) @ out)
            state = state + self._sum(nn.functional.gelu(norm(state) @ up) @ down)
        self.state, self.position = state, (self.position + 1) % self.CONTEXT


def time_round(action: Action, repeats: int, clock: Callable[[], float]) -> float:
    action()
    dist.barrier()
    start = clock()
    for _ in range(repeats):
        action()
    seconds = torch.tensor((clock() - start) / repeats)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def race(
    actions: Mapping[str, Action],
    repeats: int,
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Returns microseconds."""
    runs = [
        {name: time_round(action, repeats, clock) for name, action in actions.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(run[name] for run in runs) * 1e6 for name in actions}


def row(
    title: str, times: Mapping[str, float], ours: str = "colld", target: float = 0
) -> list[str]:
    lead = times["gloo"] / times[ours]
    verdict = in_words(lead) + (MISSED if lead < target else "")
    return [title, figure(times["gloo"]), figure(times[ours]), verdict]


def measure(rounds: int) -> Iterator[list[str]]:
    groups = {"colld": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
    for size, repeats in ((4, 200), (1 << 20, 20), (25 << 20, 3)):
        actions = {name: all_reduce(size, group) for name, group in groups.items()}
        times = race({**actions, "pooled": pooled_all_reduce(size)}, repeats, rounds)
        yield row(f"`dist.all_reduce`, {size_label(size)}", times)
        yield row("the same, on a pooled tensor", times, "pooled")

    steps = {name: training_step(group) for name, group in groups.items()}
    times = race({**steps, "silent": training_step(groups["colld"], False)}, 3, rounds)
    yield row("DDP step", times)
    gloo, ours = (times[name] / times["silent"] for name in ("gloo", "colld"))
    extra = [f"{gloo - 1:+.0%}", f"{ours - 1:+.0%}" + (MISSED if ours > DDP_TARGET else "")]
    yield [f"against {figure(times['silent'])} with a hook that communicates nothing", *extra, ""]

    decoders = {name: Decoder(group) for name, group in groups.items()}
    tokens = {name: decoder.token for name, decoder in decoders.items()}
    yield row("tensor-parallel decoding, a token", race(tokens, 10, rounds))
    times = race(tokens, 10, rounds, lambda: sum(d.communicating for d in decoders.values()))
    yield row(f"of that, in its {2 * Decoder.LAYERS} all-reduces", times, target=DECODING_TARGET)


def run_rank(rounds: int) -> None:
    os.setsid()
    torch.set_num_threads(1)  # as under torchrun
    store = dist.FileStore(f"{os.environ['COLLD_SOCKET']}.store", RANKS)
    rank = int(os.environ["COLLD_RANK"])
    dist.init_process_group("colld", store=store, rank=rank, world_size=RANKS)
    results = table(["microseconds", "Gloo", "colld", ""], measure(rounds))
    if rank == 0:
        print(results, end="")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--publish", action="store_true", help="write into the documentation")
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.rank:
        run_rank(options.rounds)
        return
    words = [sys.executable, __file__, "--rank", f"--rounds={options.rounds}"]
    with daemons(options.build.resolve(), Layout([LOCAL], RANKS)) as ranks:
        commands = [(words, rank | {"GLOO_SOCKET_IFNAME": "lo"}) for rank in ranks]
        results = with_rounds(run_all(commands, TIMEOUT_SECONDS), options.rounds)
    print(results)
    if options.publish:
        publish(ROOT / "docs/performance.md", {"torch": results})


if __name__ == "__main__":
    main()
