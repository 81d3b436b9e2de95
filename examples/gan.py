"""A generative adversarial network, as a custom step in `rv.fit`. PATH is a folder with MNIST's files."""

import numpy as np
from common import digits, options

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import nn, optim

NOISE = 32

chosen = options(__doc__, steps=8000)
(images, _), _ = digits(chosen.path)


def layers(inputs, outputs):
    hidden = nn.Linear(inputs, 256), nn.LeakyReLU(0.2), nn.Linear(256, 256), nn.LeakyReLU(0.2)
    return nn.Sequential(*hidden, nn.Linear(256, outputs))


generator, critic = layers(NOISE, 784).append(nn.Tanh()), layers(784, 1)
for_generator, for_critic = (optim.Adam(part.parameters(), 5e-4, betas=(0.5, 0.999)) for part in (generator, critic))


def step(images):
    real, fake = 2 * images.flatten(1) - 1, generator(rv.randn(len(images), NOISE))

    for_critic.zero_grad()
    critic_loss = F.softplus(-critic(real)).mean() + F.softplus(critic(fake.detach())).mean()
    critic_loss.backward()
    for_critic.step()

    for_generator.zero_grad()
    generator_loss = F.softplus(-critic(fake)).mean()
    generator_loss.backward()
    for_generator.step()
    return {"critic_loss": critic_loss, "generator_loss": generator_loss}


both = nn.ModuleList([generator, critic])
history = rv.fit(both, (images,), step=step, optimizer=[for_generator, for_critic], steps=chosen.steps, average=0.998)

samples = rv.predict(generator, rv.randn(4, NOISE)).reshape(4, 28, 28)
for row in np.hstack(list(samples))[::2]:
    print("".join(" .+#"[shade] for shade in np.digitize(row, [-0.6, 0, 0.6])))
print(history)
