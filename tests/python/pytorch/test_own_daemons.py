"""Jobs on hosts that have no daemon. tests/packaging/wheel.sh has one on two networks."""

import json
import os
import subprocess
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from jobs import run_job

import colld
from ranks import collctl, daemon


def on_loopback(rank):
    os.environ.update(
        WORLD_SIZE=os.environ["COLLD_SIZE"], LOCAL_WORLD_SIZE=os.environ["COLLD_SIZE"]
    )


def total(group=None):
    tensor = torch.tensor(1 + dist.get_rank())
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def test_each_node_starts_one_daemon_for_all_of_the_jobs_groups(bare_hosts):
    def check(rank):
        before = bare_hosts.daemons()
        others = dist.new_group([1, 2, 3])
        assert rank == 0 or total(others) == 9
        store = dist.distributed_c10d._get_default_store().underlying_store
        dist.destroy_process_group()
        dist.init_process_group("colld", store=store, rank=rank, world_size=4)
        assert total() == 10
        assert len(before) == 2
        assert bare_hosts.daemons() == before

    bare_hosts.count = 2
    run_job(bare_hosts, 4, check, prepare=on_loopback)
    bare_hosts.await_no_daemon()


def test_only_the_jobs_certificate_opens_its_port_and_no_key_is_on_disk(bare_hosts):
    def check(rank):
        assert not [file for file in bare_hosts.folder.rglob("*") if file.suffix == ".key"]
        address = json.loads(collctl("status", "--json").stdout)["address"]
        stranger = bare_hosts.folder / "stranger"
        with daemon(stranger), pytest.raises(colld.DeniedError, match="requires TLS"):
            colld.Client(stranger).join("any", 0, 2, coordinator=address)

    run_job(bare_hosts, 1, check, prepare=on_loopback)


def test_a_job_whose_nodes_differ_is_told_so(bare_hosts, one_daemon, tmp_path):
    def rank_main(rank):
        on_loopback(rank)
        if rank == 0:
            os.environ["COLLD_SOCKET"] = str(one_daemon.sockets[0])
        store = dist.FileStore(str(tmp_path / "store"), 2)
        with pytest.raises(
            dist.DistBackendError, match="this host has none" if rank else "TIMEOUT"
        ):
            dist.init_process_group(
                "colld",
                store=store,
                rank=rank,
                world_size=2,
                timeout=timedelta(seconds=60 if rank else 0.1),
            )

    bare_hosts.run(2, rank_main)


def test_a_service_that_is_down_fails_each_rank_at_once(bare_hosts):
    def rank_main(rank):
        subprocess.run("mkdir /run/colld && touch /run/colld/colld.sock", shell=True, check=True)
        with pytest.raises(dist.DistBackendError, match=r"UNAVAILABLE.*installed as a service"):
            dist.init_process_group("colld", store=dist.HashStore(), rank=rank, world_size=2)

    bare_hosts.run(2, rank_main)
