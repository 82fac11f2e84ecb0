"""How each library is started, with the settings that suit it best."""

import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hosts import INTERFACE, Host, write_agent

CORES = len(os.sched_getaffinity(0))
TIMEOUT_SECONDS = 120
COLLD_PORT = 7480
# Without these, the peers' temporary buffers are mapped and faulted in anew at every call.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
LIBFABRIC_TCP = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": INTERFACE}

Command = tuple[Sequence[str], Mapping[str, str]]


class Cell(NamedTuple):
    size: int
    computing: int = 0  # microseconds before each call
    collective: str = "all_reduce"

    def __str__(self) -> str:
        return f"{self.collective}:{self.size}:{self.computing}"


class Time(NamedTuple):
    """In microseconds."""

    call: float
    step: float


Times = dict[Cell, Time]


@dataclass(frozen=True)
class Layout:
    hosts: Sequence[Host]
    ranks_per_host: int

    @property
    def size(self) -> int:
        return len(self.hosts) * self.ranks_per_host

    @property
    def crowded(self) -> bool:
        return self.size > CORES

    def host_of(self, rank: int) -> Host:
        return self.hosts[rank // self.ranks_per_host]

    def __str__(self) -> str:
        if len(self.hosts) == 1:
            return f"1 host, {self.size} ranks"
        return f"{len(self.hosts)} hosts of {self.ranks_per_host}"


Contender = Callable[[Path, Layout, Sequence[Cell]], Times]
"""Takes the build folder, a layout and the cells. Leaves out those that it cannot run."""


def run_all(commands: Sequence[Command], timeout: float = TIMEOUT_SECONDS) -> str:
    """Runs processes side by side, and returns what they print. One that fails is an error."""
    with contextlib.ExitStack() as stack:
        children = []
        for words, variables in commands:
            environment = {**os.environ, **variables}
            child = subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, text=True)
            children.append(stack.enter_context(child))
            stack.callback(child.terminate)
        output = "".join(child.communicate(timeout=timeout)[0] for child in children)
        if any(child.returncode for child in children):
            raise RuntimeError(f"{' '.join(commands[0][0])} failed, or was wrong:\n{output}")
    return output


def _times(commands: Sequence[Command], cells: Sequence[Cell]) -> Times:
    named = {str(cell): cell for cell in cells}
    output = run_all([([*words, *named], variables) for words, variables in commands])
    rows = (line.split() for line in output.splitlines())
    return {named[row[0]]: Time(*map(float, row[1:])) for row in rows if row and row[0] in named}


@contextlib.contextmanager
def daemons(
    build: Path, layout: Layout, flags: Sequence[str] = ()
) -> Iterator[list[dict[str, str]]]:
    """Starts a daemon on each host, and yields each rank's variables. As a service does, each has a
    session of its own, which the scheduler treats as a group apart."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # or they would outlive us
    several = len(layout.hosts) > 1
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for host in layout.hosts:
            socket = Path(folder, host.address)
            words = [str(build / "bin/colld"), f"--socket={socket}", "--log-level=error", *flags]
            if several:
                words += [f"--listen={host.address}:{COLLD_PORT}", "--insecure"]
            daemon = stack.enter_context(
                subprocess.Popen(host.command(words), start_new_session=True)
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
                "LD_LIBRARY_PATH": str(build / "lib"),
                "COLLD_RANK": str(rank),
                "COLLD_SIZE": str(layout.size),
            }
            for rank in range(layout.size)
        ]


def with_colld(
    build: Path, layout: Layout, ranks: Sequence[Mapping[str, str]], cells: Sequence[Cell]
) -> Times:
    """Runs the harness on daemons that are up already."""
    words = [str(build / "bench/with_colld")]
    return _times([(layout.host_of(i).command(words), rank) for i, rank in enumerate(ranks)], cells)


def colld(*switches: str, flags: Sequence[str] = (), other: Path | None = None) -> Contender:
    """`other` is a build folder to take the daemon and the library from."""

    def run(build: Path, layout: Layout, cells: Sequence[Cell]) -> Times:
        with daemons(other or build, layout, flags) as ranks:
            on = dict.fromkeys(switches, "1")
            return with_colld(build, layout, [rank | on for rank in ranks], cells)

    return run


def _slots(layout: Layout) -> str:
    return ",".join(f"{host.address}:{layout.ranks_per_host}" for host in layout.hosts)


def open_mpi(ring: bool) -> Contender:
    def run(build: Path, layout: Layout, cells: Sequence[Cell]) -> Times:
        home = (build / "bench/openmpi").resolve()
        settings = {"mpi_yield_when_idle": str(int(layout.crowded)), "pml": "ob1", "btl": "self,sm"}
        if ring:
            settings |= {"coll_tuned_use_dynamic_rules": "1", "coll_tuned_allreduce_algorithm": "4"}
            cells = [cell for cell in cells if cell.collective == "all_reduce" and cell.size > 8]
        if not cells:
            return {}
        words = [str(home / "bin/mpirun"), "--allow-run-as-root", "--oversubscribe"]
        with tempfile.TemporaryDirectory() as folder:
            if len(layout.hosts) > 1:
                settings |= {"btl": "self,sm,tcp", "btl_tcp_if_include": INTERFACE}
                agent = write_agent(Path(folder), layout.hosts)
                words += ["--host", _slots(layout), "--prtemca", "plm_ssh_agent", str(agent)]
            if len(layout.hosts) > 1 or layout.crowded:
                words += ["--bind-to", "none"]
            for key, value in settings.items():
                words += ["--mca", key, value]
            for key in KEEP_HEAP:
                words += ["-x", key]
            words += ["-n", str(layout.size), str(build / "bench/with_openmpi")]
            path = {"PATH": f"{home}/bin:{os.environ['PATH']}"}
            return _times([(layout.hosts[0].command(words), KEEP_HEAP | path)], cells)

    return run


def _hydra(
    build: Path, name: str, layout: Layout, cells: Sequence[Cell], variables: Mapping[str, str]
) -> Times:
    """The launcher that MPICH and Intel MPI share."""
    words = [str((build / "bench" / name).resolve() / "bin/mpiexec.hydra"), "-n", str(layout.size)]
    with tempfile.TemporaryDirectory() as folder:
        if len(layout.hosts) > 1:
            words += ["-hosts", ",".join(host.address for host in layout.hosts)]
            words += ["-ppn", str(layout.ranks_per_host), "-iface", INTERFACE, "-launcher", "ssh"]
            words += ["-launcher-exec", str(write_agent(Path(folder), layout.hosts))]
        words.append(str(build / f"bench/with_{name}"))
        return _times([(layout.hosts[0].command(words), {**KEEP_HEAP, **variables})], cells)


def mpich(build: Path, layout: Layout, cells: Sequence[Cell]) -> Times:
    """It never yields, so it needs a core for each rank. Its UCX would see through namespaces and
    use shared memory, so there it gets libfabric."""
    if layout.crowded:
        return {}
    variables = {"UCX_TLS": "sm,self", "HYDRA_BINDING": "core"}
    if len(layout.hosts) > 1:
        variables = {"MPIR_CVAR_CH4_NETMOD": "ofi", **LIBFABRIC_TCP}
    return _hydra(build, "mpich", layout, cells, variables)


def intel_mpi(build: Path, layout: Layout, cells: Sequence[Cell]) -> Times:
    home = (build / "bench/intel").resolve()
    variables = {"I_MPI_ROOT": str(home), "I_MPI_FABRICS": "shm"}
    if len(layout.hosts) > 1:
        variables |= {
            "I_MPI_FABRICS": "shm:ofi",
            "I_MPI_PIN": "0",
            "FI_PROVIDER_PATH": str(home / "lib"),
            **LIBFABRIC_TCP,
        }
    if layout.crowded:
        variables |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
    return _hydra(build, "intel", layout, cells, variables | {"LD_LIBRARY_PATH": str(home / "lib")})


def gloo(build: Path, layout: Layout, cells: Sequence[Cell]) -> Times:
    words = [str(build / "bench/with_gloo")]
    with tempfile.TemporaryDirectory() as folder:
        shared = {**KEEP_HEAP, "BENCH_SIZE": str(layout.size), "BENCH_STORE": folder}
        hosts = [layout.host_of(rank) for rank in range(layout.size)]
        commands = [
            (host.command(words), {**shared, "BENCH_RANK": str(i), "BENCH_ADDRESS": host.address})
            for i, host in enumerate(hosts)
        ]
        return _times(commands, cells)


def bare_tcp(build: Path, layout: Layout, cells: Sequence[Cell]) -> Times:
    if len(layout.hosts) != 2 or layout.size != 2:
        return {}
    words = [str(build / "bench/with_tcp")]
    commands = [
        (host.command(words), {"BENCH_RANK": str(i), "BENCH_ADDRESS": layout.hosts[0].address})
        for i, host in enumerate(layout.hosts)
    ]
    return _times(commands, cells)


PEERS: dict[str, Contender] = {
    "Intel MPI": intel_mpi,
    "Open MPI": open_mpi(ring=False),
    "Open MPI, ring": open_mpi(ring=True),
    "MPICH": mpich,
    "Gloo": gloo,
}


def race(
    build: Path, layout: Layout, cells: Sequence[Cell], field: Mapping[str, Contender], rounds: int
) -> dict[str, Times]:
    """Each round runs every contender once. Returns the medians over the rounds."""
    runs = [{name: run(build, layout, cells) for name, run in field.items()} for _ in range(rounds)]

    def median(name: str, cell: Cell) -> Time:
        columns = zip(*(run[name][cell] for run in runs), strict=True)
        return Time(*map(statistics.median, columns))

    return {
        name: {cell: median(name, cell) for cell in times}
        for name, times in runs[0].items()
        if times
    }
