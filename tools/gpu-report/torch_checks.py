"""gpu-report's checks of PyTorch. Each rank of `collctl run` runs this.

With --quick, for the emulator, sizes are small and training is on the CPU. PyTorch's own kernels do
nothing there, so the other parts make and check their data on the CPU.
"""

import argparse
import copy
import faulthandler
import functools
import os
import sys
import time
import traceback
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

CYCLES_PER_MS = 1_900_000
MIB = 1 << 20


class Checks:
    def __init__(self, store: str, backend: str, quick: bool) -> None:
        self.backend, self.quick = backend, quick
        self.rank, self.size = int(os.environ["COLLD_RANK"]), int(os.environ["COLLD_SIZE"])
        self.gpu = torch.device("cuda", self.rank % torch.cuda.device_count())
        torch.cuda.set_device(self.gpu)
        dist.init_process_group(
            backend,
            init_method=f"file://{store}",
            rank=self.rank,
            world_size=self.size,
            timeout=timedelta(seconds=40),
        )
        self.memories: dict[str, Callable[..., torch.Tensor]] = {"ordinary": torch.empty}
        if backend == "colld":
            self.memories["pooled"] = dist.group.WORLD._get_backend(self.gpu).allocate_tensor

    def say(self, *words: object) -> None:
        if self.rank == 0:
            print(f"  {self.backend}:", *words)

    def tensor(self, memory: str, data: torch.Tensor) -> torch.Tensor:
        return self.memories[memory](data.numel(), dtype=data.dtype, device=self.gpu).copy_(data)

    def values(self) -> None:
        for memory in self.memories:
            for stream in torch.cuda.default_stream(), torch.cuda.Stream():
                with torch.cuda.stream(stream):
                    for dtype in torch.float32, torch.bfloat16, torch.int64:
                        for count in (1003,) if self.quick else (1, 1003, 5 * MIB):
                            self.sum_late_input(memory, dtype, count)
                    self.other_collectives(memory)
                torch.cuda.synchronize()

    def sum_late_input(self, memory: str, dtype: torch.dtype, count: int) -> None:
        pattern = torch.arange(count) % 5
        late = self.tensor("ordinary", (pattern + self.rank).to(dtype))
        expected = (pattern * self.size + sum(range(self.size))).to(dtype)
        for how in "blocking", "wait", "future":
            x = self.tensor(memory, torch.zeros(count, dtype=dtype))
            torch.cuda._sleep(CYCLES_PER_MS * (1 + self.rank))
            work = dist.all_reduce(x.copy_(late), async_op=how != "blocking")
            if work:
                (work.get_future() if how == "future" else work).wait()
            assert torch.equal(x.cpu(), expected), (memory, dtype, count, how)

    def other_collectives(self, memory: str) -> None:
        rank, size, count = self.rank, self.size, 4099
        ranks = torch.arange(size).repeat_interleave(count)
        own, got = (self.tensor(memory, torch.full((count,), rank)) for _ in range(2))
        every, swapped = (self.tensor(memory, -ranks) for _ in range(2))
        dist.all_gather_into_tensor(every, own)
        assert torch.equal(every.cpu(), ranks), memory
        dist.reduce_scatter_tensor(own, every)
        assert (own.cpu() == rank * size).all(), memory
        dist.all_to_all_single(swapped, every)
        assert (swapped.cpu() == rank).all(), memory
        dist.broadcast(swapped, 1)
        assert (swapped.cpu() == 1).all(), memory
        for work in dist.irecv(got, (rank - 1) % size), dist.isend(own, (rank + 1) % size):
            work.wait()
        assert (got.cpu() == (rank - 1) % size * size).all(), memory

    def timed(self, step: Callable[[], object], rounds: int, alone: bool = False) -> str:
        rounds = 1 if self.quick else rounds
        step()
        torch.cuda.synchronize()
        if not alone:
            dist.barrier()
        start = time.perf_counter()
        for _ in range(rounds):
            step()
        queued = time.perf_counter() - start
        torch.cuda.synchronize()
        took = time.perf_counter() - start
        return f"{took / rounds * 1e6:.0f} us (host {queued / rounds * 1e6:.0f})"

    def train(self) -> None:
        if self.quick and self.backend == "nccl":
            self.rehearse_ddp()
            return
        device = torch.device("cpu") if self.quick else self.gpu
        width = 16 if self.quick else 2048
        torch.manual_seed(0)
        initial = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8))).to(device)
        batches = torch.randn(self.size, width, width).to(device)
        # One process that sees every rank's batch must get the same gradients.
        alone = copy.deepcopy(initial)
        alone(batches).square().mean().backward()
        for mode in "ddp", "fsdp2", *(["fsdp2-pooled"] if self.backend == "colld" else []):
            model = self.parallel(copy.deepcopy(initial), mode, device)
            step = functools.partial(self.backward, model, batches[self.rank])
            took = self.timed(step, 5)
            for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
                gradient = ours.grad if mode == "ddp" else ours.grad.full_tensor()
                error = (gradient - theirs.grad).norm() / theirs.grad.norm()
                assert error < 1e-3, (mode, error)
            self.say(mode, "step", took)

    def rehearse_ddp(self) -> None:
        """NCCL takes no CPU tensors. So this makes DDP's calls on a GPU that computes nothing."""
        layer = torch.nn.PReLU(16, init=self.rank + 1.0).to(self.gpu)
        model = self.parallel(layer, "ddp", self.gpu)
        self.timed(functools.partial(self.backward, model, torch.ones(4, 16).to(self.gpu)), 1)
        assert (layer.weight.cpu() == 1).all(), "rank 0's weights did not arrive"

    @staticmethod
    def backward(model: torch.nn.Module, batch: torch.Tensor) -> None:
        model.zero_grad()
        model(batch).square().mean().backward()

    def parallel(self, model: torch.nn.Module, mode: str, device: torch.device) -> torch.nn.Module:
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard

        if mode == "ddp":
            return torch.nn.parallel.DistributedDataParallel(model)
        mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)
        for module in *model.children(), model:
            sharded = fully_shard(module, mesh=mesh)
            sharded.set_allocate_memory_from_process_group_for_comm(mode == "fsdp2-pooled")
        return model

    def speed(self) -> None:
        where, width = ("cpu", 8) if self.quick else (self.gpu, 8192)
        matrix = torch.ones(width, width, dtype=torch.bfloat16, device=where)

        def compute() -> None:
            for _ in range(8):
                matrix @ matrix

        def after_a_late_stream(x: torch.Tensor) -> None:
            torch.cuda._sleep(2 * CYCLES_PER_MS)
            dist.all_reduce(x)

        def beside_computing(x: torch.Tensor) -> None:
            work = dist.all_reduce(x, async_op=True)
            compute()
            work.wait()

        self.say("sleep", self.timed(lambda: torch.cuda._sleep(2 * CYCLES_PER_MS), 5))
        self.say("8 matmuls", self.timed(compute, 3))
        for size in (4096,) if self.quick else (4096, MIB, 25 * MIB, 128 * MIB):
            zeros = torch.zeros(size // 4)
            dist.barrier()
            if self.rank == 0:
                a, b = (self.tensor("ordinary", zeros) for _ in range(2))
                self.say(
                    size, "B, device copy", self.timed(functools.partial(a.copy_, b), 50, True)
                )
            dist.barrier()
            for memory in self.memories:
                x = self.tensor(memory, zeros)
                self.say(
                    f"{size} B, {memory}: back to back",
                    self.timed(functools.partial(dist.all_reduce, x), 30),
                    "| after the sleep",
                    self.timed(functools.partial(after_a_late_stream, x), 10),
                    "| beside the matmuls",
                    self.timed(functools.partial(beside_computing, x), 3),
                )

    def memory(self) -> None:
        x = self.tensor("ordinary", torch.zeros(1024 if self.quick else 16 * MIB))
        dist.barrier()
        free = torch.cuda.mem_get_info()[0]
        dist.barrier()
        torch.cuda._sleep(200 * CYCLES_PER_MS)
        for _ in range(40):
            dist.all_reduce(x)
        dist.barrier()
        taken = (free - torch.cuda.mem_get_info()[0]) // MIB
        self.say(f"40 queued all-reduces of {x.nbytes} B took {taken} MiB of the GPU")
        assert taken <= 256


def describe() -> None:
    """Prints the number of GPUs and the folder of PyTorch's NCCL, or nothing."""
    print("PyTorch", torch.__version__, file=sys.stderr)
    if torch.cuda.is_available():
        print(torch.cuda.device_count(), Path(torch.__file__).parents[1] / "nvidia/nccl/lib")


def main() -> int:
    if sys.argv[1:] == ["--describe"]:
        describe()
        return 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("store")
    parser.add_argument("backend")
    parser.add_argument("parts", nargs="+", choices=["values", "train", "speed", "memory"])
    options = parser.parse_args()
    checks = Checks(options.store, options.backend, options.quick)
    failed = False
    for part in options.parts:
        faulthandler.dump_traceback_later(45)
        try:
            getattr(checks, part)()
            checks.say(part, "ok")
        except Exception:
            traceback.print_exc()
            failed = True
    dist.destroy_process_group()
    return failed


if __name__ == "__main__":
    sys.exit(main())
