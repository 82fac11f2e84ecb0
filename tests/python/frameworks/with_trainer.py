import tempfile

import tiny
from transformers import Trainer, TrainingArguments

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=4,
        num_train_epochs=1,
        learning_rate=1e-2,
        save_strategy="no",
        report_to=[],
    )
    trainer = Trainer(tiny.model(), arguments, train_dataset=tiny.samples())
    tiny.report(trainer.train().training_loss)
