"""LeNet-5 on handwritten digits, with `rv.fit`. PATH is a folder with MNIST's files."""

from common import digits, options

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import models, optim
from ranvier.training import accuracy

chosen = options(__doc__, epochs=5)
train, test = digits(chosen.path)

model = models.LeNet5()
optimizer = optim.AdamW(model.parameters(), lr=5e-3, weight_decay=0.1)
history = rv.fit(model, train, loss=F.cross_entropy, epochs=chosen.epochs, optimizer=optimizer, schedule="one-cycle")

scores = rv.evaluate(model, test, metrics={"accuracy": accuracy})
print(f"test accuracy {scores['accuracy']:.2%} after {history.seconds:.1f} s")
