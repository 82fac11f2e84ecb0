"""Ranks of the last release live through upgrades, though their libcolld knows of none."""

import itertools
import subprocess
from pathlib import Path

import pytest

from builds import BUILDS, PATIENCE, RANK, Daemon, collctl, daemon, job


def upgrade(host: Daemon) -> None:
    collctl("new", "--socket", host.socket, "upgrade")


def refusal(host: Daemon) -> str:
    command = [BUILDS["new"] / "bin/collctl", "--socket", host.socket, "upgrade"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    return done.stderr


def await_stall(ranks: list[subprocess.Popen[str]]) -> None:
    assert all(rank.stdout and rank.stdout.readline() == "stalling\n" for rank in ranks)


@pytest.mark.parametrize("layout", ["000", "0011"])
def test_old_ranks_check_every_call_through_upgrades(layout: str) -> None:
    with daemon("new") as first, daemon("new") as second:
        hosts = [(first, second)[int(digit)] for digit in layout]
        with job([("old", host) for host in hosts], first, RANK) as ranks:
            for host in itertools.cycle(hosts):
                upgrade(host)
                if all(rank.poll() is not None for rank in ranks):
                    break


def test_a_call_of_an_old_rank_waits_through_an_upgrade() -> None:
    with daemon("new") as host, job([("old", host)] * 3, host, RANK, "stall") as ranks:
        await_stall(ranks)
        upgrade(host)
        collctl("old", "--socket", host.socket, "abort", "compat")


def test_a_group_with_a_daemon_of_the_release_is_refused() -> None:
    with (
        daemon("new") as new,
        daemon("old") as old,
        job([("old", new), ("old", old), ("old", new)], new, RANK, "stall") as ranks,
    ):
        await_stall(ranks)
        assert 'group "compat"' in refusal(new)
        collctl("new", "--socket", new.socket, "abort", "compat")


@pytest.mark.parametrize(
    ("running", "installed", "reason"),
    [("old", "new", "too old to be upgraded"), ("new", "old", "not a colld that can take over")],
)
def test_the_release_is_refused_at_either_end(
    running: str, installed: str, reason: str, tmp_path: Path
) -> None:
    program = tmp_path / "colld"
    program.symlink_to(BUILDS[running] / "bin/colld")
    with daemon(running, program=program) as host:
        program.unlink()
        program.symlink_to(BUILDS[installed] / "bin/colld")
        assert reason in refusal(host)
