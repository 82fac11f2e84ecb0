"""Trains a small byte-level transformer on a text file, with DDP. Only one word is colld's.

collctl run -n 1 -- torchrun --nproc-per-node 2 train_transformer.py FILE
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

CONTEXT = 64
BATCH = 16


class Transformer(nn.Module):
    def __init__(self, width: int = 96, depth: int = 2) -> None:
        super().__init__()
        self.byte = nn.Embedding(256, width)
        self.position = nn.Embedding(CONTEXT, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256))

    def forward(self, text: Tensor) -> Tensor:
        length = text.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        state = self.byte(text) + self.position(torch.arange(length))
        for layer in self.layers:
            state = layer(state, mask, is_causal=True)
        return self.head(state)


def train(model: nn.Module, text: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    windows = text.unfold(0, CONTEXT + 1, 1)
    for step in range(1, steps + 1):
        batch = windows[torch.randint(len(windows), (BATCH,))].long()
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in (1, steps) or step % 50 == 0:
            total = loss.detach()
            dist.all_reduce(total)
            if dist.get_rank() == 0:
                print(f"step {step}: loss {total / dist.get_world_size():.3f}", flush=True)


@torch.no_grad()
def continuation(model: nn.Module, text: Tensor, length: int) -> str:
    for _ in range(length):
        chances = model(text[None, -CONTEXT:].long())[0, -1].mul(1.5).softmax(0)
        text = torch.cat([text, chances.multinomial(1)])
    return bytes(text.tolist()).decode(errors="replace")


def read_text(parser: argparse.ArgumentParser, file: Path) -> Tensor:
    try:
        content = bytearray(file.read_bytes())
    except OSError as error:
        parser.error(str(error))
    if len(content) <= CONTEXT:
        parser.error(f"{file} needs more than {CONTEXT} bytes")
    return torch.frombuffer(content, dtype=torch.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--backend", default="colld")
    arguments = parser.parse_args()
    text = read_text(parser, arguments.file)

    dist.init_process_group(arguments.backend)
    torch.manual_seed(dist.get_rank())  # for different batches; DDP copies rank 0's weights
    model = Transformer()
    train(DistributedDataParallel(model), text, arguments.steps)
    if dist.get_rank() == 0:
        print(continuation(model, text[:16], 200))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
