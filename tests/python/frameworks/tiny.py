"""A tiny language model with random weights, and random text for it."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def samples():
    texts = torch.randint(8, (64, 16), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": text, "labels": text} for text in texts]


def report(loss):
    if torch.distributed.get_rank() == 0:
        print(f"\nloss {float(loss)!r}", flush=True)
