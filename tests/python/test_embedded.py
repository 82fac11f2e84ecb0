"""The daemon that the package starts where there is none."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pytest

import colld
from ranks import collctl, die, wait_until


def test_ranks_share_one_daemon_which_ends_after_they_are_killed(bare_hosts, capfd):
    def rank_main(rank):
        group = colld.join_env()
        assert group.all_reduce(np.array([rank])) == 3
        assert len(bare_hosts.daemons()) == 1
        assert os.environ["COLLD_GROUP"] in collctl("groups").stdout
        group.barrier()
        die()

    bare_hosts.run(3, rank_main, killed={0, 1, 2})
    bare_hosts.await_no_daemon()
    assert capfd.readouterr().err.count("the job has started a daemon") == 1


def test_collctl_does_not_guess_between_two_jobs(bare_hosts):
    def rank_main(rank):
        clients = []
        for job in ("7", "8"):
            os.environ["SLURM_JOB_ID"] = job
            clients.append(colld.Client())
        result = collctl("status")
        assert result.returncode == 1
        assert "slurm-7.sock, " in result.stderr
        assert "slurm-8.sock" in result.stderr

    bare_hosts.run(1, rank_main)


def test_what_a_killed_daemon_left_is_removed_by_the_next(bare_hosts):
    def rank_main(rank):
        killed = Path(collctl_embed("killed"))
        bare_hosts.stop_daemons()
        wait_until(lambda: collctl("--socket", killed).returncode)
        assert killed.exists()
        collctl_embed("next")
        assert {file.name.split(".")[0] for file in killed.parent.iterdir()} == {"next"}

    def collctl_embed(name):
        command = ["collctl", "embed", "--name", name, "--", "--idle-exit", "1m"]
        return subprocess.check_output(command, text=True).strip()

    bare_hosts.run(1, rank_main)


def test_hosts_that_share_a_temporary_folder_each_get_a_daemon(bare_hosts):
    def rank_main(rank):
        clients = [colld.Client()]
        other_boot = Path(os.environ["TMPDIR"], "boot_id")
        other_boot.write_text(str(uuid.uuid4()))
        mount = ["mount", "--bind", other_boot, "/proc/sys/kernel/random/boot_id"]
        subprocess.run(mount, check=True)
        clients.append(colld.Client())
        assert len(bare_hosts.daemons()) == 2
        assert collctl("status").returncode == 0

    bare_hosts.run(1, rank_main)


SIGNS_OF_A_SERVICE = {
    "unit": "mkdir -p /run/systemd/system && touch /run/systemd/system/colld.service",
    "socket": "mkdir /run/colld && touch /run/colld/colld.sock",
    "mount": "mkdir /run/colld && mount -t tmpfs none /run/colld",
}


@pytest.mark.parametrize("sign", SIGNS_OF_A_SERVICE)
def test_a_service_that_is_down_is_an_error_and_collctl_run_warns(bare_hosts, sign):
    def rank_main(rank):
        subprocess.run(SIGNS_OF_A_SERVICE[sign], shell=True, check=True)
        with pytest.raises(colld.UnavailableError, match=r"cannot reach.*installed as a service"):
            colld.join_env()
        assert not bare_hosts.daemons()
        result = collctl("run", "-n", 1, "true")
        assert result.returncode == 0
        assert "outside the service's quotas" in result.stderr

    bare_hosts.run(1, rank_main)


def test_bad_flags_and_a_folder_that_others_can_enter_are_reported(bare_hosts, capfd):
    def rank_main(rank):
        os.environ["COLLD_EMBEDDED_FLAGS"] = "--workers many"
        with pytest.raises(colld.UnavailableError, match="did not start"):
            colld.Client()
        (folder,) = Path(os.environ["TMPDIR"]).glob("colld-embedded-*")
        folder.chmod(0o755)
        with pytest.raises(colld.UnavailableError, match="not yours alone"):
            colld.Client()
        assert collctl("embed", "--name", "../elsewhere").returncode == 2

    bare_hosts.run(1, rank_main)
    assert "workers" in capfd.readouterr().err


def test_collctl_run_sets_torchruns_variables_only_if_asked():
    script = 'echo "[$RANK, $LOCAL_RANK, $WORLD_SIZE, \\"$MASTER_ADDR\\", $MASTER_PORT]"'
    output = collctl("run", "-n", 2, "--daemons", 1, "--torch", "sh", "-c", script).stdout
    first, second = sorted(map(json.loads, output.splitlines()))
    assert first == [0, 0, 2, "127.0.0.1", second[4]]
    assert second == [1, 1, 2, "127.0.0.1", first[4]]
    assert collctl("run", "-n", 1, "--daemons", 1, "printenv", "RANK").stdout == ""
