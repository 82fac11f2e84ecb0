"""The two builds, and daemons and ranks from either. "old" is the last release."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILDS = {age: Path(os.environ[f"COMPAT_{age.upper()}"]).resolve() for age in ("old", "new")}
OLD_SOURCE = BUILDS["old"].parent
RANK = BUILDS["old"] / "rank"
PATIENCE = 120

Word = str | Path


def run(*command: Word, **variables: str) -> str:
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def colld(age: str, *words: Word) -> str:
    return run(BUILDS[age] / "bin/colld", *words)


def collctl(age: str, *words: Word) -> str:
    return run(BUILDS[age] / "bin/collctl", *words)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@contextlib.contextmanager
def started(command: Sequence[Word], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@dataclass
class Daemon:
    socket: Path
    address: str


@contextlib.contextmanager
def daemon(age: str, *flags: Word, program: Path | None = None) -> Iterator[Daemon]:
    """It has to stop cleanly afterwards."""
    # pytest's own folders are too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="colld-") as folder:
        socket = Path(folder, "socket")
        program = program or BUILDS[age] / "bin/colld"
        command = [program, "--socket", socket, "--listen", "127.0.0.1:0"]
        # A busy machine must not look like a dead host.
        with started([*command, "--peer-timeout", "60s", *flags]) as process:
            wait_until(lambda: socket.exists() or process.poll() is not None)
            status = json.loads(collctl(age, "--socket", socket, "status", "--json"))
            yield Daemon(socket, status["address"])
            process.terminate()
            assert process.wait(PATIENCE) == 0


@contextlib.contextmanager
def job(
    ranks: Sequence[tuple[str, Daemon]], coordinator: Daemon, *command: Word
) -> Iterator[list[subprocess.Popen[str]]]:
    """Each rank has a libcolld of some age, and a daemon. All have to succeed."""
    with contextlib.ExitStack() as stack:
        processes = []
        for rank, (library, host) in enumerate(ranks):
            search = filter(None, [str(BUILDS[library] / "lib"), os.getenv("LD_LIBRARY_PATH")])
            variables = {
                "LD_LIBRARY_PATH": os.pathsep.join(search),
                "COLLD_SOCKET": str(host.socket),
                "COLLD_COORDINATOR": coordinator.address,
                "COLLD_GROUP": "compat",
                "COLLD_RANK": str(rank),
                "COLLD_SIZE": str(len(ranks)),
            }
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            processes.append(
                stack.enter_context(started(command, env=os.environ | variables, **pipes))
            )
        yield processes
        for process in processes:
            process.communicate(timeout=PATIENCE)
        assert [process.returncode for process in processes] == [0] * len(ranks)
