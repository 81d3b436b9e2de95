"""A small GPT of characters. PATH is a text file."""

from common import Characters, next_token_loss, options

import ranvier as rv
from ranvier import models, optim

chosen = options(__doc__, steps=2000, sample=300)
text = Characters(chosen.path, length=64)

model = models.GPT(len(text.alphabet), context=64, layers=4, heads=4, width=128)
groups = [
    {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
]
history = rv.fit(
    model,
    text.train,
    loss=next_token_loss,
    steps=chosen.steps,
    batch_size=12,
    optimizer=optim.AdamW(groups, lr=2e-3, betas=(0.9, 0.99)),
    schedule="linear",
    clip=1.0,
    valid=text.valid,
)

print(text.sample(model, chosen.sample))
print(f"validation loss {min(history['valid_loss']):.3f} after {history.seconds:.1f} s")
