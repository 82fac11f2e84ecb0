import sys

import deepspeed
import tiny
import torch

deepspeed.init_distributed(dist_backend=sys.argv[1])
model = tiny.model()
engine, _, batches, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=1e-2),
    training_data=tiny.samples(),
    config={
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 10000},
    },
)
for batch in batches:
    loss = engine(**batch).loss
    engine.backward(loss)
    engine.step()
tiny.report(loss.detach())
torch.distributed.destroy_process_group()
