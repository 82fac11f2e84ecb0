"""The hosts that a benchmark runs on: this one, or two network namespaces with a link."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    address: str
    namespace: str | None = None
    cpus: str = ""

    def command(self, words: Sequence[str]) -> list[str]:
        prefix = (
            ["ip", "netns", "exec", self.namespace, "taskset", "-c", self.cpus]
            if self.namespace
            else []
        )
        return [*prefix, *words]


LOCAL = Host("127.0.0.1")
INTERFACE = "bench0"
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
DISTURBED = 0.05


def _ip(line: str) -> str:
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


def _await_carrier(host: Host) -> None:
    """The kernel takes up to a second to report it, and until then libfabric fails to start."""
    for _ in range(100):
        if "NO-CARRIER" not in _ip(f"-n {host.namespace} link show {INTERFACE}"):
            return
        time.sleep(0.05)


def _open_tun(host: Host) -> int:
    name = f"colld{os.getpid()}"
    fd = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", name.encode(), TUN_WITHOUT_HEADER))
    _ip(f"link set {name} netns {host.namespace}")
    _ip(f"-n {host.namespace} link set {name} name {INTERFACE} mtu 65000 txqueuelen 10000")
    return fd


def _relay(ends: Sequence[int], delay: float, stop: threading.Event) -> None:
    line: deque[tuple[float, int, bytes]] = deque()
    while not stop.is_set():
        timeout = max(0, line[0][0] - time.monotonic()) if line else delay
        for end in select.select(ends, [], [], timeout)[0]:
            line.append((time.monotonic() + delay, sum(ends) - end, os.read(end, 1 << 16)))
        while line and line[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # the link is not up yet
                os.write(*line.popleft()[1:])


@contextlib.contextmanager
def _long_link(hosts: Sequence[Host], round_trip: float) -> Iterator[None]:
    """A thread holds each packet back, since not every kernel has netem."""
    with contextlib.ExitStack() as stack:
        ends = [_open_tun(host) for host in hosts]
        for end in ends:
            stack.callback(os.close, end)
        stop = threading.Event()
        thread = threading.Thread(target=_relay, args=(ends, round_trip / 2, stop))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield


@contextlib.contextmanager
def two_hosts(round_trip: float = 0) -> Iterator[list[Host]]:
    """Each gets half of the CPUs, as real hosts share none. Yields no host if that cannot be."""
    cpus = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))]
    halves = [cpus[: len(cpus) // 2] or cpus, cpus[len(cpus) // 2 :]]
    hosts = [
        Host(f"10.77.0.{i + 1}", f"colld-bench-{os.getpid()}-{round_trip}-{i}", ",".join(half))
        for i, half in enumerate(halves)
    ]
    with contextlib.ExitStack() as cleanup:
        try:
            for host in hosts:
                _ip(f"netns add {host.namespace}")
                cleanup.callback(_ip, f"netns delete {host.namespace}")
            if round_trip:
                cleanup.enter_context(_long_link(hosts, round_trip))
            else:
                _ip(
                    f"link add {INTERFACE} netns {hosts[0].namespace} type veth"
                    f" peer name {INTERFACE} netns {hosts[1].namespace}"
                )
            for host in hosts:
                _ip(f"-n {host.namespace} address add {host.address}/24 dev {INTERFACE}")
                _ip(f"-n {host.namespace} link set {INTERFACE} up")
                _ip(f"-n {host.namespace} link set lo up")
            for host in hosts:
                _await_carrier(host)
        except (OSError, subprocess.CalledProcessError):
            hosts = []
        yield hosts


@contextlib.contextmanager
def busy_neighbours() -> Iterator[None]:
    """A process that never sleeps on each CPU. The harness takes means meanwhile."""
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"
    with contextlib.ExitStack() as stack:
        for cpu in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(process.terminate)
            os.sched_setaffinity(process.pid, {cpu})
        os.environ["BENCH_MEAN"] = "1"
        stack.callback(os.environ.pop, "BENCH_MEAN")
        yield


def _foreign_seconds() -> float:
    """CPU time that went neither to idleness, nor to this process and its finished children."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


@contextlib.contextmanager
def warn_if_disturbed() -> Iterator[None]:
    start, foreign = time.monotonic(), _foreign_seconds()
    yield
    share = (_foreign_seconds() - foreign) / (time.monotonic() - start) / (os.cpu_count() or 1)
    if share > DISTURBED:
        print(f"WARNING: other work took {share:.0%} of the machine meanwhile", file=sys.stderr)


def write_agent(folder: Path, hosts: Sequence[Host]) -> Path:
    """A stand-in for ssh, with which an MPI launcher enters a namespace under a new host name."""
    cases = "".join(
        f"{host.address}) exec {' '.join(host.command([]))} unshare --uts"
        f' sh -c "hostname bench{i}; $*" ;;\n'
        for i, host in enumerate(hosts)
    )
    agent = folder / "agent"
    agent.write_text(
        "#!/bin/sh\n"
        'while [ "${1#-}" != "$1" ]; do shift; done\n'
        f"host=$1; shift\ncase $host in\n{cases}esac\nexit 1\n"
    )
    agent.chmod(0o755)
    return agent
