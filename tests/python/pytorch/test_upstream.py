"""PyTorch's own distributed tests, from the installed package.

They choose by the backend's name, so they are selected as for Gloo (all-to-all as for MPI), and
colld is put in wherever a group is made. With UPSTREAM_BACKEND=gloo they run on Gloo instead.
"""

import importlib.util
import inspect
import os
import re
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from jobs import replace
from torch.distributed import distributed_c10d
from torch.testing._internal import common_distributed

SIZE = 3
BACKEND = os.environ.get("UPSTREAM_BACKEND", "colld")

# It compares the backend's name with "gloo", so it gets colld through COLLD_REPLACE.
NAME_CHECK = "test_get_backend"
# These expect the name of Gloo's C++ class, or the wording of its errors.
LEFT_OUT = {
    "test_ddp_logging_data_cpu",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_failure_order",
    "test_monitored_barrier_wait_all_ranks",
}
NEEDS_GPU = re.compile(r"@(skip_if_no_gpu|skip_if_lt_x_gpu|requires_nccl)")


def load_suite(selected_as):
    spec = importlib.util.find_spec("torch.testing._internal.distributed.distributed_test")
    module = importlib.util.module_from_spec(spec)
    with (
        mock.patch.dict(os.environ, BACKEND=selected_as, WORLD_SIZE=str(SIZE)),
        # The subgroup tests ask for 8 ranks, but use only ranks 1 and 2.
        mock.patch.object(common_distributed, "skip_if_small_worldsize", lambda test: test),
    ):
        spec.loader.exec_module(module)
    module.BACKEND = "gloo"  # from here on, only what the tests pass when they make a group
    module.PROFILING_SUPPORTED_BACKENDS.append("colld")
    module.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("colld")
    return module


def cases_of(module, pattern):
    base = module.DistributedTest._DistTestBase
    for name, test in vars(base).items():
        if not re.match(pattern, name) or getattr(test, "__unittest_skip__", False):
            continue
        if name not in LEFT_OUT and not NEEDS_GPU.search(inspect.getsource(test)):
            yield pytest.param(module, name, id=name)


AS_GLOO = list(cases_of(load_suite("gloo"), "test_"))
AS_MPI = list(cases_of(load_suite("mpi"), "test_all_to_all(?!.*cuda)"))


def substitute_backend(name):
    if name == NAME_CHECK and BACKEND == "colld":
        return replace("gloo")
    helper = distributed_c10d._new_process_group_helper

    def substituted(size, rank, ranks, backend, *arguments, **options):
        return helper(size, rank, ranks, dist.Backend(BACKEND), *arguments, **options)

    distributed_c10d._new_process_group_helper = substituted


def test_the_selection_has_not_shrunk():
    assert len(AS_GLOO) >= (106 if torch.__version__ >= "2.13" else 100)
    assert len(AS_MPI) >= 12


@pytest.mark.parametrize(("module", "name"), AS_GLOO + AS_MPI)
def test_upstream(module, name, two_daemons, tmp_path):
    for folder in ("barrier", "test_dir"):
        (tmp_path / folder).mkdir()

    class Case(module.TestDistBackend, module.DistributedTest._DistTestBase):
        def run_test(self, name, pipe):
            getattr(self, name)()

    def rank_main(rank):
        os.environ.update(BACKEND=module.BACKEND, WORLD_SIZE=str(SIZE), TEMP_DIR=str(tmp_path))
        sys.modules[module.__name__] = module
        substitute_backend(name)
        with pytest.raises(SystemExit) as exit:
            Case._run(rank, name, str(tmp_path / "store"), None)
        assert exit.value.code == 0

    two_daemons.run(SIZE, rank_main)
