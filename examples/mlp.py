"""A multilayer perceptron, trained by a loop as in a PyTorch tutorial. PATH is a folder with MNIST's files."""

from common import digits, options

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import nn, optim
from ranvier.utils.data import DataLoader, TensorDataset

chosen = options(__doc__, epochs=10)
train, (test_images, test_classes) = digits(chosen.path)
loader = DataLoader(TensorDataset(*map(rv.from_numpy, train)), batch_size=128, shuffle=True, drop_last=True)

model = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = optim.AdamW(model.parameters(), lr=1e-3)


@rv.compile  # without this line, the same code runs eagerly
def step(images, classes):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), classes)
    loss.backward()
    optimizer.step()
    return loss


for epoch in range(1, chosen.epochs + 1):
    total = sum(step(images, classes).item() for images, classes in loader)
    print(f"epoch {epoch}: loss {total / len(loader):.4f}")

print(f"test accuracy {(rv.predict(model, test_images).argmax(1) == test_classes).mean():.2%}")
