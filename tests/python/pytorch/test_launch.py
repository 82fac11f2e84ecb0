"""Real interpreters, started as a user would: what a forked rank cannot show."""

import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from ranks import PATIENCE

ROOT = Path(__file__).parents[3]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]


def collctl_run(*arguments):
    command = ["collctl", "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_the_example_learns_under_torchrun():
    result = collctl_run(
        *("-n", 1, "--daemons", 1, "--", *TORCHRUN, "--master-port", free_port()),
        *("--nproc-per-node", 2, ROOT / "client/python/examples/train_transformer.py"),
        *(ROOT / "client/include/colld.h", "--steps", 30),
    )
    assert result.returncode == 0, result.stderr
    first, last = map(float, re.findall(r"^step \d+: loss (.+)", result.stdout, re.MULTILINE))
    assert last < 0.7 * first


DIES_ONCE = """
import os, torch, torch.distributed as dist
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
dist.init_process_group("colld")
if attempt == 0 and dist.get_rank() == 1:
    os.kill(os.getpid(), 9)
total = torch.tensor(1 + dist.get_rank())
dist.all_reduce(total)
os.write(1, f"attempt {attempt}: {total}\\n".encode())
"""


def test_torchrun_restarts_a_job_on_two_nodes(tmp_path):
    (tmp_path / "job.py").write_text(DIES_ONCE)
    node = f'"$@" --node-rank $COLLD_RANK {tmp_path}/job.py'
    result = collctl_run(
        *("-n", 2, "--daemons", 2, "--", "sh", "-c", node, "sh", *TORCHRUN),
        *("--master-port", free_port(), "--nnodes", 2, "--max-restarts", 1),
    )
    assert (result.returncode, result.stdout) == (0, "attempt 1: 3\n" * 2), result.stderr
    assert re.search(r"COLLD_ERR_LOST.*rank 1 \(pid", result.stderr)


NEVER_CLEANS_UP = """
import os, sys, threading, torch, torch.distributed as dist
rank = int(os.environ["COLLD_RANK"])
dist.init_process_group("colld", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=3)
idle = dist.new_group([0, 2])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512))
loss = model(torch.ones(512)).sum()
if rank == 0:
    threading.excepthook = lambda failure: None  # Python may abort if a thread prints at exit
    dist.irecv(torch.ones(9), 2, idle).get_future().then(lambda future: None)
    threading.Thread(target=dist.barrier, args=[idle], daemon=True).start()
if rank == 1:
    model.module.weight.register_hook(lambda gradient: os.kill(os.getpid(), 9))
dist.barrier()
loss.backward()
"""


def test_survivors_exit_with_a_traceback_whatever_they_have_in_flight(tmp_path):
    result = collctl_run(
        *("-n", 3, "--daemons", 2, "--keep-going", "--"),
        *(sys.executable, "-c", NEVER_CLEANS_UP, tmp_path / "store"),
    )
    endings = dict(re.findall(r"collctl: rank (\d) \(pid \d+\) (.*)", result.stderr))
    assert endings == {
        "0": "exited with status 1",
        "1": "was killed by signal 9 (Killed)",
        "2": "exited with status 1",
    }, result.stderr
    for rank in (0, 2):
        assert re.search(rf"\[rank{rank}\]: .*COLLD_ERR_LOST.*rank 1 \(pid", result.stderr)


def test_workers_have_torchruns_ranks_under_collctl_run():
    example = Path(shutil.which("collctl")).parents[1] / "examples/all_reduce"
    result = collctl_run(
        *("-n", 1, "--daemons", 1, "--", *TORCHRUN, "--master-port", free_port()),
        *("--nproc-per-node", 2, "--no-python", example),
    )
    assert sorted(result.stdout.splitlines()) == [f"rank {r}: the sum is 2" for r in (0, 1)]


FORKS_AND_EXITS = """
import atexit, os, signal, sys, threading

def finish():
    if os.getpid() == parent:
        dist.send(torch.ones(1), 0) if rank else listener.wait()
        dist.all_reduce(total)
        os.write(1, f"{total}\\n".encode())
    dist.destroy_process_group()

atexit.register(finish)
import torch, torch.distributed as dist
parent, rank, total = os.getpid(), int(os.environ["COLLD_RANK"]), torch.tensor(1)
dist.init_process_group("colld", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
listener = None if rank else dist.irecv(torch.ones(1), 1)
stop = rank

def steps():
    stopped = 0
    while stopped != 2:
        stopped = torch.tensor(stop)
        dist.all_reduce(stopped, async_op=True).wait()

thread = threading.Thread(target=steps)
thread.start()
for _ in range(0 if rank else 3):
    if os.fork() == 0:
        signal.alarm(60)
        sys.exit()
    total += os.wait()[1]
stop = 1
"""


def test_forked_children_exit_and_the_first_exit_handler_may_communicate(tmp_path):
    result = collctl_run(
        *("-n", 2, "--daemons", 1, "--", sys.executable, "-c", FORKS_AND_EXITS, tmp_path / "store")
    )
    assert (result.returncode, result.stdout) == (0, "2\n2\n"), result.stderr
    assert "Traceback" not in result.stderr
