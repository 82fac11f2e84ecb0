import tiny
import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = tiny.model()
model, optimizer, batches = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), lr=1e-2),
    torch.utils.data.DataLoader(tiny.samples(), batch_size=4),
)
for batch in batches:
    loss = model(**batch).loss
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
tiny.report(accelerator.gather(loss.detach()[None]).mean())
accelerator.end_training()
