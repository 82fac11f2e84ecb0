import pytest

from colld import pytorch
from colld.pytorch import _build


@pytest.fixture(scope="session", autouse=True)
def preloaded():
    """Pays once for what each forked rank would otherwise compile or import."""
    import torch._dynamo
    import torch.distributed.fsdp
    import torch.distributed.optim  # noqa: F401

    pytorch._native = _build.load()
