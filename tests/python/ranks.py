"""Private daemons, and ranks that are forked from the test, so that they import nothing anew."""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import os
import secrets
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from pathlib import Path

import pytest

import colld

PATIENCE = 120


def wait_until(condition, pause=0.002):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)


@contextlib.contextmanager
def daemon(socket, *flags):
    command = ["colld", "--socket", socket, "--listen", "127.0.0.1:0", "--log-level", "error"]
    # A busy machine must not look like a dead host.
    with subprocess.Popen([*command, "--peer-timeout", "60s", *flags]) as process:
        try:
            wait_until(lambda: os.path.exists(socket) or process.poll() is not None)
            assert process.poll() is None, "the daemon did not start"
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def socket_folder():
    """Shorter than pytest's own, as a socket's path has to be."""
    with tempfile.TemporaryDirectory(prefix="colld-") as folder:
        yield Path(folder)


class Cluster:
    """Rank r uses daemon r modulo their number."""

    def __init__(self, sockets):
        self.sockets = sockets
        with colld.Client(sockets[0]) as client:
            self.coordinator = client.daemon_address

    def run(self, size, function, killed=()):
        """Returns what `function(rank)` returns on each rank. The ranks in `killed` must die."""
        fork = multiprocessing.get_context("fork")
        name = secrets.token_hex(4)
        ranks = []
        try:
            for rank in range(size):
                reader, writer = fork.Pipe(duplex=False)
                process = fork.Process(target=self._rank, args=(name, rank, size, function, writer))
                process.start()
                writer.close()
                ranks.append((process, reader))
            outcomes = [self._outcome(*rank) for rank in ranks]
        finally:
            for process, _ in ranks:
                process.kill()
                process.join()
        failures = [
            f"rank {rank}: {kind} {value}"
            for rank, (kind, value) in enumerate(outcomes)
            if kind != ("killed" if rank in killed else "returned")
        ]
        assert not failures, "\n".join(failures)
        return [value for _, value in outcomes]

    def _enter_host(self, rank):
        socket = self.sockets[rank % len(self.sockets)]
        os.environ.update(COLLD_SOCKET=str(socket), COLLD_COORDINATOR=self.coordinator)

    def _rank(self, name, rank, size, function, writer):
        faulthandler.register(signal.SIGALRM, file=2, chain=True)  # a hang shows where, and fails
        signal.alarm(PATIENCE)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.environ.update(COLLD_GROUP=name, COLLD_RANK=str(rank), COLLD_SIZE=str(size))
        self._enter_host(rank)
        try:
            writer.send(("returned", function(rank)))
        except BaseException:
            writer.send(("raised", traceback.format_exc()))

    @staticmethod
    def _outcome(process, reader):
        try:
            outcome = reader.recv()
        except EOFError:
            outcome = ("vanished", None)
        process.join()
        if process.exitcode == -signal.SIGKILL:
            return ("killed", None)
        return ("exited with", process.exitcode) if process.exitcode else outcome


class BareHosts(Cluster):
    """Ranks see no daemon and no service. Rank r has the temporary folder r modulo `count`."""

    def __init__(self, folder):
        self.folder, self.count = folder, 1
        hidden = "mount -t tmpfs none /run && collctl embed --check"
        if subprocess.run(["unshare", "--mount", "sh", "-c", hidden]).returncode:
            pytest.skip("it needs a mount namespace, and a host without the service")

    def _enter_host(self, rank):
        new_mount_namespace = 0x20000
        assert ctypes.CDLL(None).unshare(new_mount_namespace) == 0
        subprocess.run(
            "mount --make-rprivate / && mount -t tmpfs none /run", shell=True, check=True
        )
        own = self.folder / str(rank % self.count)
        own.mkdir(exist_ok=True)
        os.environ.pop("COLLD_SOCKET", None)
        os.environ.update(TMPDIR=str(own), COLLD_EMBEDDED_FLAGS="--peer-timeout 10s")

    def daemons(self):
        """The command lines of the embedded daemons that run, by their pids."""
        found = {}
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                words = file.read_text(errors="replace").split("\0")
                if words[0].endswith("/colld") and any(str(self.folder) in word for word in words):
                    found[int(file.parent.name)] = words
        return found

    def stop_daemons(self):
        for pid in self.daemons():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def await_no_daemon(self):
        wait_until(lambda: not self.daemons(), pause=0.1)
        assert not list(self.folder.glob("*/colld-embedded-*/*"))


def collctl(*arguments):
    return subprocess.run(["collctl", *map(str, arguments)], capture_output=True, text=True)


def signal_between_ranks():
    return multiprocessing.get_context("fork").Event()


def board_bytes_touched():
    """Only a rank that runs calls itself writes its data to the board."""
    lines = Path("/proc/self/smaps").read_text().split("memfd:colld-board")[1].splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Rss:"))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def seconds_to_interrupt(action):
    """Presses Ctrl-C while `action` blocks, and returns how long KeyboardInterrupt takes."""
    pressed = []

    def press():
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    # From a Python thread, which can run only if `action` has released the GIL.
    threading.Timer(0.3, press).start()
    try:
        action()
    except KeyboardInterrupt:
        return time.monotonic() - pressed[0]
    raise AssertionError("it returned")
