"""Each recipe of docs/pytorch.md, on Gloo and then on colld. Two ranks' sums have the same bits."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ranks import collctl

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
ON_LOOPBACK = [
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
]

# The arguments and the variables that turn each script from Gloo to colld.
RECIPES = {
    "trainer": ("gloo", {"COLLD_REPLACE": "gloo"}),
    "accelerate": ("gloo", {"COLLD_REPLACE": "gloo"}),
    "lightning": ("colld", {}),
    "deepspeed": ("colld", {}),
}


@pytest.mark.parametrize("framework", RECIPES)
def test_the_loss_is_gloos(framework, one_daemon):
    socket = one_daemon.sockets[0]

    def calls():
        return int(json.loads(collctl("--socket", socket, "status", "--json").stdout)["calls"])

    def train(backend, variables):
        script = Path(__file__).parent / f"with_{framework}.py"
        variables = variables | {"COLLD_SOCKET": str(socket), "HF_HUB_OFFLINE": "1"}
        result = subprocess.run(
            [*TORCHRUN, *ON_LOOPBACK, script, backend],
            env=os.environ | variables | {"DS_ACCELERATOR": "cpu"},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert result.returncode == 0, result.stderr
        return float(re.findall(r"^loss (.+)", result.stdout, re.MULTILINE)[0])

    before = calls()
    on_gloo = train("gloo", {})
    assert calls() == before
    on_colld = train(*RECIPES[framework])
    print(f"{framework}: {on_gloo} on Gloo, {on_colld} on colld, in {calls() - before} calls")
    assert on_colld == on_gloo < 4  # it starts from log(64)
    assert calls() - before >= 8
