"""Ranks of the last release live through upgrades, though their libcolld knows of none."""

import subprocess
from pathlib import Path

import pytest

from builds import BUILDS, PATIENCE, RANK, Daemon, collctl, daemon, job


def upgrade(host: Daemon) -> None:
    collctl("new", "--socket", host.socket, "upgrade")


def test_old_ranks_check_every_call_through_upgrades() -> None:
    with daemon("new") as host, job([("old", host)] * 3, host, RANK) as ranks:
        upgrades = 0
        while any(rank.poll() is None for rank in ranks):
            upgrade(host)
            upgrades += 1
        assert upgrades > 1


def test_a_call_of_an_old_rank_waits_through_an_upgrade() -> None:
    with daemon("new") as host, job([("old", host)] * 3, host, RANK, "stall") as ranks:
        assert all(rank.stdout and rank.stdout.readline() == "stalling\n" for rank in ranks)
        upgrade(host)
        collctl("old", "--socket", host.socket, "abort", "compat")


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
        command = [BUILDS["new"] / "bin/collctl", "--socket", host.socket, "upgrade"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 1
        assert reason in done.stderr
