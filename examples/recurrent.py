"""A recurrent language model of characters. PATH is a text file."""

from common import Characters, next_token_loss, options

import ranvier as rv
from ranvier import models

chosen = options(__doc__, steps=1000, cell="lstm", sample=300)
text = Characters(chosen.path, length=64)

model = models.RecurrentLanguageModel(len(text.alphabet), embedding_dim=64, hidden_size=256, cell=chosen.cell)
history = rv.fit(model, text.train, loss=next_token_loss, steps=chosen.steps, batch_size=32, clip=1.0, valid=text.valid)

print(text.sample(model, chosen.sample))
print(f"validation loss {min(history['valid_loss']):.3f} after {history.seconds:.1f} s")
