"""Trains train_transformer.py's model with DDP, and goes on when a rank is killed.

collctl run -n 4 --keep-going -- python train_elastic.py FILE STORE

STORE is a file for PyTorch's store, which has to outlive any rank.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from train_transformer import BATCH, CONTEXT, Transformer, read_text

import colld.pytorch


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


class Trainer:
    def __init__(self, text: Tensor) -> None:
        self.windows = text.unfold(0, CONTEXT + 1, 1)
        self.model = Transformer()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)
        self.step = 0

    def agree(self) -> None:
        """The last step may have ended on some ranks only, so all take the furthest one's state."""
        size = dist.get_world_size()
        furthest = torch.tensor(self.step * size + dist.get_rank())
        dist.all_reduce(furthest, dist.ReduceOp.MAX)
        state = [self.model.state_dict(), self.optimizer.state_dict()]
        dist.broadcast_object_list(state, int(furthest) % size)
        self.model.load_state_dict(state[0])
        self.optimizer.load_state_dict(state[1])
        self.step = int(furthest) // size
        say(f"{size} ranks go on after step {self.step}")

    def train(self, steps: int) -> None:
        model = DistributedDataParallel(self.model, init_sync=False)  # one for each group
        while self.step < steps:
            batch = self.windows[torch.randint(len(self.windows), (BATCH,))].long()
            loss = nn.functional.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.step += 1
            if self.step in (1, steps) or self.step % 50 == 0:
                say(f"step {self.step}: loss {loss:.3f}")

    def compare_weights(self) -> None:
        own = nn.utils.parameters_to_vector(self.model.parameters()).detach()
        everyone = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(everyone, own)
        if not all(weights.equal(own) for weights in everyone):
            raise SystemExit("the weights differ between ranks")
        say(f"the weights are equal on all {len(everyone)} ranks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("store")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    text = read_text(parser, arguments.file)

    rank, size = int(os.environ["COLLD_RANK"]), int(os.environ["COLLD_SIZE"])
    store = dist.FileStore(arguments.store)
    dist.init_process_group("colld", store=store, rank=rank, world_size=size)
    torch.manual_seed(rank)
    trainer = Trainer(text)
    while True:
        try:
            trainer.agree()
            trainer.train(arguments.steps)
            trainer.compare_weights()
            break
        except RuntimeError as error:  # what backward() makes of a DistBackendError
            if "COLLD_ERR_LOST" not in str(error):
                raise
        lost = colld.pytorch.find_lost_ranks()
        dist.shrink_group(lost, shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        say(f"lost ranks {lost}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
