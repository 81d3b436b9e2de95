"""The whole graph of a trained model: numeric preprocessing, the network and the output."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

import ranvier as rv
from ranvier import nn
from ranvier.trained.outputs import OUTPUTS, Output
from ranvier.trained.parts import Part, build
from ranvier.trained.steps import STEPS
from ranvier.training.feed import seeded


class Pipeline(nn.Module):
    """Named inputs, each through its own steps, into a network. Calling it gives the raw values that losses take."""

    def __init__(self, inputs: Mapping[str, Sequence[Part]], network: Part, output: Output) -> None:
        super().__init__()
        self.inputs = nn.ModuleDict({name: nn.Sequential(*steps) for name, steps in inputs.items()})
        self.network = network
        self.output = output

    def forward(self, *inputs: rv.Tensor) -> rv.Tensor:
        return self.network(**{name: steps(x) for (name, steps), x in zip(self.inputs.items(), inputs, strict=True)})

    def answer(self, *inputs: rv.Tensor) -> rv.Tensor:
        """The probabilities or quantities for a batch."""
        return self.output(self(*inputs))

    def describe(self) -> dict[str, Any]:
        """The record that `restore` builds this pipeline from."""
        inputs = [{"name": name, "steps": [step.describe() for step in steps]} for name, steps in self.inputs.items()]
        return {"inputs": inputs, "network": self.network.describe(), "output": self.output.describe()}

    @classmethod
    def restore(
        cls, record: Mapping[str, Any], weights: Mapping[str, np.ndarray], architectures: Mapping[str, type[Part]]
    ) -> Self:
        """The pipeline in a model file, whose network is one of `architectures`."""
        inputs = {entry["name"]: [build(STEPS, step) for step in entry["steps"]] for entry in record["inputs"]}
        with seeded(0):  # making layers must not use up the caller's random numbers
            pipeline = cls(inputs, build(architectures, record["network"]), build(OUTPUTS, record["output"]))
        pipeline.load_state_dict({name: rv.from_numpy(array) for name, array in weights.items()})
        return pipeline.eval()
