"""A job's own daemon, on a host that has no service. `collctl embed` does the work."""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from colld import _programs
from colld._errors import UnavailableError

T = TypeVar("T")

_ATTEMPTS = 3


def collctl(command: str, *arguments: str, descriptors: Sequence[int] = ()) -> dict[str, Any]:
    """Returns the command's answer. Standard error stays the program's."""
    result = subprocess.run(
        [_programs.path("collctl"), "--json", command, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        pass_fds=descriptors,
        check=False,
    )
    answer: dict[str, Any] = json.loads(result.stdout or "{}")
    if result.returncode or not answer or "error" in answer:
        raise UnavailableError(answer.get("error", f"`collctl {command}` has failed"))
    return answer


def is_wanted(failure: Exception) -> bool:
    """Given why no daemon was reached. Raises if the host has a service, whose quotas must hold."""
    if os.environ.get("COLLD_SOCKET"):
        return False
    try:
        collctl("embed", "--check")
    except UnavailableError as refusal:
        cause = str(failure).partition(";")[0]
        raise type(failure)(f"{cause}; {refusal}; check `systemctl status colld`") from None
    return True


def connect(
    name: str,
    connect_to: Callable[[str], T],
    flags: Sequence[str] = (),
    descriptors: Sequence[int] = (),
) -> T:
    """Starts the daemon of that name unless it runs. It lasts for as long as it has a client."""
    flags = [*flags, *shlex.split(os.environ.get("COLLD_EMBEDDED_FLAGS", ""))]
    attempt = 1
    while True:
        socket = collctl("embed", "--name", name, "--", *flags, descriptors=descriptors)["socket"]
        try:
            return connect_to(socket)
        except UnavailableError:  # it may have been idle for long enough just now
            if attempt == _ATTEMPTS:
                raise
        attempt += 1
