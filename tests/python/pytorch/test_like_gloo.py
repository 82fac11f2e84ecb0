"""Whole training recipes, run once on Gloo and then on colld."""

import functools

import pytest
import torch
import torch.distributed as dist
from jobs import RELEASE, run_job
from torch import nn
from torch.distributed._shard import sharded_tensor as sharded
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def network(sparse=False):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(50, 63, sparse=sparse), nn.Linear(63, 701), nn.Tanh(), nn.Linear(701, 50)
    )


def train(rank, model, optimizer):
    torch.manual_seed(1 + rank)
    for _ in range(4):
        tokens = torch.randint(50, (16,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens).float(), tokens.roll(1)).backward()
        optimizer.step()
    whole = (p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters())
    return [parameter.detach().numpy() for parameter in whole]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


def mesh():
    return dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))


def on_old_gloo():
    """2.8's does not divide for AVG in a reduce-scatter, and refuses DDP's complex tensors."""
    return dist.get_backend() == "gloo" and RELEASE < (2, 11)


def ddp(rank):
    model = DistributedDataParallel(network(), bucket_cap_mb=0.1, find_unused_parameters=True)
    return train(rank, model, sgd(model))


def ddp_sparse(rank):
    model = DistributedDataParallel(network(sparse=True))
    return train(rank, model, sgd(model))


def ddp_power_sgd(rank):
    model = DistributedDataParallel(network())
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return train(rank, model, sgd(model))


def zero(rank):
    model = DistributedDataParallel(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9)
    parameters = train(rank, model, optimizer)
    optimizer.consolidate_state_dict(to=0)
    states = optimizer.state_dict()["state"].values() if rank == 0 else []
    return parameters + [state["momentum_buffer"].numpy() for state in states]


def fsdp(rank, **options):
    model = network()
    for module in (model[1], model[3], model):
        fully_shard(module, mesh=mesh(), **options)
        module.set_allocate_memory_from_process_group_for_comm(dist.get_backend() == "colld")
        module.set_force_sum_reduction_for_comms(on_old_gloo())
    return train(rank, model, sgd(model))


def fsdp_bf16(rank):
    return fsdp(rank, mp_policy=MixedPrecisionPolicy(torch.bfloat16))


def dtensor(rank):
    torch.manual_seed(rank)
    left = distribute_tensor(torch.randn(7, 10), mesh(), [Shard(1)])
    right = distribute_tensor(torch.randn(10, 5), mesh(), [Shard(0)])
    product = left @ right
    assert product.placements == (Partial(),)
    changes = [(product, Replicate()), (product, Shard(0)), (left, Shard(0)), (right, Replicate())]
    return [tensor.redistribute(placements=[to]).to_local().numpy() for tensor, to in changes]


def ddp_by_hand(model):
    def average(parameter):
        dist.all_reduce(parameter.grad.div_(dist.get_world_size()))

    for parameter in model.parameters():
        dist.broadcast(torch.view_as_real(parameter.detach()), 0)
        parameter.register_post_accumulate_grad_hook(average)
    return model


def ddp_complex(rank):
    results = []
    for as_view in (False, True):
        torch.manual_seed(rank)
        layers = nn.Sequential(*(nn.Linear(5, 5, dtype=torch.cfloat) for _ in range(2)))
        if on_old_gloo():
            model = ddp_by_hand(layers)
        else:
            model = DistributedDataParallel(layers, gradient_as_bucket_view=as_view)
        for _ in range(3):
            model(torch.randn(5, dtype=torch.cfloat)).abs().sum().backward()
        results += [parameter.grad.numpy().copy() for parameter in model.parameters()]
    return results


def shared_memory(rank):
    expanded = torch.full([2, 1], rank + 1.0).expand(2, 3)
    dist.all_reduce(expanded)
    gathered, scattered = (torch.arange(4.0) + 10 * rank for _ in range(2))
    dist.all_gather_into_tensor(gathered, gathered[:2])
    dist.reduce_scatter_tensor(scattered[:2], scattered)
    return [tensor.numpy().copy() for tensor in (expanded, gathered, scattered[:2])]


def sharded_tensor(rank):
    spec = ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"])
    whole = torch.zeros(4, 2)
    sharded.ones(spec, 4, 2).gather(0, None if rank else whole)
    return whole.numpy()


def objects(rank):
    size = dist.get_world_size()
    own = {"rank": [rank] * (1 + 1000 * rank)}
    everyone, at_root, sent, scattered = [None] * size, [None] * size, [own], [None]
    dist.all_gather_object(everyone, own)
    dist.gather_object(own, at_root if rank == 1 else None, dst=1)
    dist.broadcast_object_list(sent, src=1)
    dist.scatter_object_list(scattered, everyone[::-1], src=0)
    if rank < 2:
        (dist.send_object_list if rank == 0 else dist.recv_object_list)(scattered, 1 - rank)
    return repr([everyone, at_root, sent, scattered])


RECIPES = [ddp, ddp_sparse, ddp_power_sgd, zero, fsdp, fsdp_bf16, dtensor]


@functools.cache
def on_gloo(cluster, size, recipe):
    return run_job(cluster, size, recipe, backend="gloo")


@pytest.mark.parametrize("recipe", [*RECIPES, ddp_complex, shared_memory, sharded_tensor])
def test_two_ranks_end_with_gloos_bits(cluster, one_daemon, recipe):
    assert_close(run_job(cluster, 2, recipe), on_gloo(one_daemon, 2, recipe), rtol=0, atol=0)


@pytest.mark.parametrize("recipe", [ddp, zero, fsdp, dtensor])
def test_three_ranks_differ_from_gloo_only_in_rounding(cluster, one_daemon, recipe):
    assert_close(run_job(cluster, 3, recipe), on_gloo(one_daemon, 3, recipe))


def test_object_collectives(cluster, one_daemon):
    assert run_job(cluster, 3, objects) == on_gloo(one_daemon, 3, objects)
