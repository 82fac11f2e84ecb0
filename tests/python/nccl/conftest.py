"""Programs that call NCCL, on the front and the emulator. `make test-nccl` names these files."""

import os
from types import SimpleNamespace

import pytest


@pytest.fixture(params=["one_gpu", "four_gpus"])
def gpus(request, cluster):
    """A cluster whose ranks each see one GPU."""

    def run(size, function, killed=()):
        def on_gpu(rank):
            os.environ["CUDA_VISIBLE_DEVICES"] = str(rank if request.param == "four_gpus" else 0)
            return function(rank)

        return cluster.run(size, on_gpu, killed)

    return SimpleNamespace(run=run)
