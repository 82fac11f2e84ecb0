"""Keeps a compiled module in a folder that other processes and other hosts may share.

It asks nothing of the file system but files and renames: no locks, and no common clock. Correctness
rests on a checksum at the end of the file, which the loader ignores. The claim only saves work.
"""

import contextlib
import hashlib
import os
import secrets
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_PULSE_SECONDS = 0.5
# A claim whose pulse stands still for this long has lost its owner.
_ABANDONED_SECONDS = 10.0


def _seal(contents: bytes) -> bytes:
    return contents + hashlib.sha256(contents).digest()


def _read_whole(path: Path) -> bytes | None:
    try:
        sealed = path.read_bytes()
    except OSError:
        return None
    contents = sealed[: -hashlib.sha256().digest_size]
    return contents if _seal(contents) == sealed else None


def _publish(path: Path, contents: bytes) -> None:
    partial = path.with_suffix(f".{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(_seal(contents))
        # On NFS, replacing a good file would take it away from the hosts that have it mapped.
        with contextlib.suppress(OSError):
            os.link(partial, path)
        if _read_whole(path) is None:
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _take(claim: Path) -> None:
    """Waits for as long as another process holds it, and shows that it is alive."""
    pulse, changed_at = None, time.monotonic()
    while True:
        with contextlib.suppress(FileExistsError):
            claim.touch(exist_ok=False)
            return
        seen = None
        with contextlib.suppress(OSError):
            seen = claim.read_bytes()
        if seen != pulse:
            pulse, changed_at = seen, time.monotonic()
        if time.monotonic() - changed_at > _ABANDONED_SECONDS:
            claim.write_text(secrets.token_hex(8))
            return
        # At random, so that those who wait do not all take an abandoned claim at once.
        time.sleep(_PULSE_SECONDS * secrets.randbelow(1000) / 1000)


@contextlib.contextmanager
def _claimed(claim: Path) -> Iterator[None]:
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_PULSE_SECONDS):
            with contextlib.suppress(OSError):
                claim.write_text(secrets.token_hex(8))

    _take(claim)
    pulse = threading.Thread(target=beat, daemon=True)
    pulse.start()
    try:
        yield
    finally:
        released.set()
        pulse.join()
        with contextlib.suppress(OSError):
            claim.unlink()


def _usual_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if base.startswith("~"):
        raise FileNotFoundError("this user has no home")
    return Path(base, "colld", "pytorch")


def _temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"colld-pytorch-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {folder}")
    return folder


def say(message: str) -> None:
    """The program may have closed its standard error."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"colld: {message}\n")


def fetch(name: str, make: Callable[[], bytes]) -> Path:
    """Returns a file that can be loaded. Of processes that come together, one makes it."""
    contents, problems = None, []
    for find_folder in (_usual_folder, _temporary_folder):
        try:
            path = find_folder() / name
            if _read_whole(path) is None:
                path.parent.mkdir(parents=True, exist_ok=True)
                with _claimed(path.with_suffix(".claim")):
                    if _read_whole(path) is None:
                        contents = contents or make()
                        _publish(path, contents)
            if not os.statvfs(path).f_flag & os.ST_NOEXEC:
                return path
            contents = _read_whole(path)
            problems.append(f"{path.parent} is mounted noexec")
        except OSError as error:
            problems.append(str(error))
    raise OSError("; ".join(problems))
