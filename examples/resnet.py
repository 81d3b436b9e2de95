"""A residual network with augmentation, validation and weight averaging. PATH is a folder with MNIST's files."""

from common import digits, options

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import models
from ranvier.training import accuracy

chosen = options(__doc__, epochs=5, depth=20)
(images, classes), test = digits(chosen.path)
held = len(images) // 10


def shift(images, classes):
    """Move the batch by up to two pixels each way. This is compiled into the training step."""
    rows, columns = rv.arange(28) + rv.randint(5, (2, 1))
    return F.pad(images, (2, 2, 2, 2))[:, :, rows][:, :, :, columns], classes


model = models.ResNet(chosen.depth, num_classes=10, in_channels=1)
metrics = {"accuracy": accuracy}
history = rv.fit(
    model,
    (images[held:], classes[held:]),
    loss=F.cross_entropy,
    epochs=chosen.epochs,
    augment=shift,
    average=0.99,
    valid=(images[:held], classes[:held]),
    metrics=metrics,
    maximize="accuracy",
)

print(f"test accuracy {rv.evaluate(model, test, metrics=metrics)['accuracy']:.2%} after {history.seconds:.1f} s")
