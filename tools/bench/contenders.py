"""How each library is started, with the settings that suit it best."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hosts import INTERFACE, Host, write_agent

CORES = len(os.sched_getaffinity(0))
TIMEOUT_SECONDS = 120
COLLD_PORT = 7480
# Without these, the peers' temporary buffers are mapped and faulted in anew at every call.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}

Times = dict[int, float]
"""Microseconds a call, by size."""


@dataclass(frozen=True)
class Layout:
    hosts: Sequence[Host]
    ranks_per_host: int

    @property
    def size(self) -> int:
        return len(self.hosts) * self.ranks_per_host

    def host_of(self, rank: int) -> Host:
        return self.hosts[rank // self.ranks_per_host]

    def __str__(self) -> str:
        if len(self.hosts) == 1:
            return f"1 host, {self.size} ranks"
        return f"{len(self.hosts)} hosts of {self.ranks_per_host}"


Contender = Callable[[Path, Layout, Sequence[str]], Times]
"""Takes the build folder, a layout and the harness's arguments."""


def run_all(commands: Sequence[tuple[Sequence[str], Mapping[str, str]]]) -> str:
    """Runs processes side by side, and returns what they print. One that fails is an error."""
    with contextlib.ExitStack() as stack:
        children = []
        for words, variables in commands:
            environment = {**os.environ, **variables}
            child = subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, text=True)
            children.append(stack.enter_context(child))
            stack.callback(child.terminate)
        output = "".join(child.communicate(timeout=TIMEOUT_SECONDS)[0] for child in children)
        if any(child.returncode for child in children):
            raise RuntimeError(f"{' '.join(commands[0][0])} failed, or was wrong:\n{output}")
    return output


def _times(commands: Sequence[tuple[Sequence[str], Mapping[str, str]]]) -> Times:
    rows = (line.split() for line in run_all(commands).splitlines())
    return {int(row[0]): float(row[1]) for row in rows if len(row) == 3 and row[0].isdigit()}


@contextlib.contextmanager
def daemons(
    build: Path, layout: Layout, flags: Sequence[str] = (), apart: bool = False
) -> Iterator[list[dict[str, str]]]:
    """Starts a daemon on each host, and yields each rank's variables."""
    several = len(layout.hosts) > 1
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for host in layout.hosts:
            socket = Path(folder, host.address)
            words = [str(build / "bin/colld"), f"--socket={socket}", "--log-level=error", *flags]
            if several:
                words += [f"--listen={host.address}:{COLLD_PORT}", "--insecure"]
            daemon = stack.enter_context(
                subprocess.Popen(host.command(words), start_new_session=apart)
            )
            stack.callback(daemon.terminate)
            while not socket.exists():
                if daemon.poll() is not None:
                    raise RuntimeError("a daemon did not start")
                time.sleep(0.005)
        yield [
            {
                "COLLD_SOCKET": str(Path(folder, layout.host_of(rank).address)),
                "COLLD_COORDINATOR": f"{layout.hosts[0].address}:{COLLD_PORT}" if several else "",
                "COLLD_RANK": str(rank),
                "COLLD_SIZE": str(layout.size),
            }
            for rank in range(layout.size)
        ]


def with_colld(
    build: Path, layout: Layout, ranks: Sequence[Mapping[str, str]], arguments: Sequence[str]
) -> Times:
    """Runs the harness on daemons that are up already."""
    words = [str(build / "bench/with_colld"), *arguments]
    return _times([(layout.host_of(i).command(words), rank) for i, rank in enumerate(ranks)])


def colld(*switches: str, flags: Sequence[str] = (), apart: bool = False) -> Contender:
    def run(build: Path, layout: Layout, arguments: Sequence[str]) -> Times:
        with daemons(build, layout, flags, apart) as ranks:
            on = dict.fromkeys(switches, "1")
            return with_colld(build, layout, [rank | on for rank in ranks], arguments)

    return run


def open_mpi(ring: bool) -> Contender:
    def run(build: Path, layout: Layout, arguments: Sequence[str]) -> Times:
        if ring and arguments[0] != "all_reduce":
            return {}
        settings = {"mpi_yield_when_idle": str(int(layout.size > CORES)), "pml": "ob1"}
        if ring:
            settings |= {"coll_tuned_use_dynamic_rules": "1", "coll_tuned_allreduce_algorithm": "4"}
        words = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", str(layout.size)]
        with tempfile.TemporaryDirectory() as folder:
            if len(layout.hosts) > 1:
                settings |= {
                    "plm_rsh_agent": str(write_agent(Path(folder), layout.hosts)),
                    "btl": "self,vader,tcp",
                    "btl_tcp_if_include": INTERFACE,
                }
                slots = (f"{host.address}:{layout.ranks_per_host}" for host in layout.hosts)
                words += ["--host", ",".join(slots)]
            if len(layout.hosts) > 1 or layout.size > CORES:
                words += ["--bind-to", "none"]
            for key, value in settings.items():
                words += ["--mca", key, value]
            for key in KEEP_HEAP:
                words += ["-x", key]
            words += [str(build / "bench/with_openmpi"), *arguments]
            return _times([(layout.hosts[0].command(words), KEEP_HEAP)])

    return run


def mpich(build: Path, layout: Layout, arguments: Sequence[str]) -> Times:
    """It never yields, so it needs a core for each rank. Its UCX sees through namespaces, and would
    use shared memory between them, so there it is held to TCP."""
    if layout.size > CORES:
        return {}
    words = ["mpiexec.mpich", "-n", str(layout.size), "-bind-to", "core"]
    variables = dict(KEEP_HEAP)
    with tempfile.TemporaryDirectory() as folder:
        if len(layout.hosts) > 1:
            slots = (f"{host.address}:{layout.ranks_per_host}" for host in layout.hosts)
            words[3:] = ["-hosts", ",".join(slots), "-iface", INTERFACE, "-launcher", "ssh"]
            words += ["-launcher-exec", str(write_agent(Path(folder), layout.hosts))]
            variables |= {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": INTERFACE}
        words += [str(build / "bench/with_mpich"), *arguments]
        return _times([(layout.hosts[0].command(words), variables)])


def gloo(build: Path, layout: Layout, arguments: Sequence[str]) -> Times:
    words = [str(build / "bench/with_gloo"), *arguments]
    with tempfile.TemporaryDirectory() as folder:
        shared = {**KEEP_HEAP, "BENCH_SIZE": str(layout.size), "BENCH_STORE": folder}
        hosts = [layout.host_of(rank) for rank in range(layout.size)]
        return _times(
            [
                (
                    host.command(words),
                    {**shared, "BENCH_RANK": str(i), "BENCH_ADDRESS": host.address},
                )
                for i, host in enumerate(hosts)
            ]
        )


def limit(build: Path, layout: Layout, arguments: Sequence[str]) -> Times:
    if len(layout.hosts) == 1:
        ranks = str(layout.size)
        handoff = float(run_all([([str(build / "bench/handoff_limit"), ranks], {})]))
        copies = _times([([str(build / "bench/copy_limit"), ranks, *arguments[1:]], {})])
        return {size: max(handoff, copy) for size, copy in copies.items()}
    words = [str(build / "bench/tcp_limit"), *arguments[1:]]
    return _times(
        [
            (host.command(words), {"BENCH_RANK": str(i), "BENCH_ADDRESS": layout.hosts[0].address})
            for i, host in enumerate(layout.hosts)
        ]
    )


PEERS: dict[str, Contender] = {
    "Open MPI": open_mpi(ring=False),
    "Open MPI, ring": open_mpi(ring=True),
    "MPICH": mpich,
    "Gloo": gloo,
}
