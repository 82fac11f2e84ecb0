"""A newer daemon's views of a host that runs the last release."""

import subprocess

from builds import BUILDS, PATIENCE, RANK, collctl, daemon, job, wait_until


def test_an_older_host_shows_its_groups_and_says_what_it_cannot() -> None:
    with daemon("new") as new, daemon("old") as old:

        def ask(*words: str) -> str:
            return collctl("new", "--socket", new.socket, *words, "--hosts", old.address)

        def failure(socket: object, *words: str) -> str:
            command = [BUILDS["new"] / "bin/collctl", "--socket", str(socket), *words]
            done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
            assert done.returncode == 1
            return done.stdout + done.stderr

        with job([("old", old)] * 3, old, RANK, "stall") as processes:
            assert [process.stdout.readline() for process in processes] == ["stalling\n"] * 3
            wait_until(lambda: "is missing" in ask("why", "compat"))
            assert " 0-2 " in ask("groups")
            collctl("new", "--socket", old.socket, "abort", "compat", "enough")
        assert "older release" in failure(new.socket, "status", "--hosts", old.address)
        assert "older release" in failure(new.socket, "ping", old.address)
        assert "older release" in failure(old.socket, "groups", "--hosts", new.address)
