"""A network's architecture: where each layer's parameters lie, how they start, and their prior means."""

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.checks import check_choice, check_count, check_flag, check_memory
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc._core.nn.network import Stack

ACTIVATIONS = ["tanh", "relu"]  # in the order of the enum in _core/nn/passes.pxd
INITS = ["glorot", "identity"]
MAX_DEPTH, MAX_WIDTH = 10_000, 100_000
_COPIES = 40  # of the parameters, which training holds at once
_IDENTITY_NOISE = 0.01
_FIRST_LAYER_REACH = 4.0


class Layer(NamedTuple):
    """Views of one layer's parameters. Weights are (outputs, inputs). A plain layer's gate parts are empty."""

    weights: FloatArray
    gate_weights: FloatArray
    bias: FloatArray
    gate_bias: FloatArray


@storable
@dataclass(frozen=True)
class Layers:
    """The hidden layers, and then a linear output layer."""

    sizes: tuple[int, ...]  # from the inputs to the outputs
    gated: tuple[bool, ...]  # one for each layer, the output layer included
    activation: str
    gate_bias: float
    init: str

    @property
    def depth(self) -> int:
        return len(self.gated) - 1

    @property
    def highway(self) -> list[int]:
        return [index for index, gated in enumerate(self.gated) if gated]

    def _shapes(self) -> Iterator[list[tuple[int, ...]]]:
        for n_in, n_out, gated in zip(self.sizes, self.sizes[1:], self.gated, strict=False):
            yield [(n_out, n_in), (n_out * gated, n_in), (n_out,), (n_out * gated,)]

    @property
    def n_parameters(self) -> int:
        return sum(math.prod(shape) for shapes in self._shapes() for shape in shapes)

    def variables(self) -> list[Variable]:
        return [
            Variable(f"{part}_{index if index < self.depth else 'out'}", shape)
            for index, shapes in enumerate(self._shapes())
            for part, shape in zip(Layer._fields, shapes, strict=True)
            if shape[0]
        ]

    def split(self, theta: FloatArray) -> list[Layer]:
        layers, start = [], 0
        for shapes in self._shapes():
            parts = []
            for shape in shapes:
                parts.append(theta[start : (start := start + math.prod(shape))].reshape(shape))
            layers.append(Layer(*parts))
        return layers

    def _starts_as_identity(self, index: int) -> bool:
        return self.init == "identity" and 0 < index < self.depth and self.sizes[index] == self.sizes[index + 1]

    def centre(self) -> FloatArray:
        """The mean of the starting values, which is also the prior's."""
        theta = np.zeros(self.n_parameters)
        for index, layer in enumerate(self.split(theta)):
            layer.gate_bias[:] = self.gate_bias
            if self._starts_as_identity(index):
                np.fill_diagonal(layer.weights, 1)
        return theta

    def draw(self, rng: np.random.Generator) -> FloatArray:
        theta = self.centre()
        for index, layer in enumerate(self.split(theta)):
            limit = math.sqrt(6 / sum(layer.weights.shape))
            if index == 0 < self.depth:
                # With no biases a tanh network is an odd function, and a symmetric problem starts on a saddle.
                # With few inputs Glorot's weights leave it nearly linear, and it is slow to learn to bend.
                limit = max(limit, _FIRST_LAYER_REACH / self.sizes[0])
                reach = max(limit, 1) if self.activation == "tanh" else limit
                layer.bias[:] = rng.uniform(-reach, reach, layer.bias.shape)
            shrink = _IDENTITY_NOISE if self._starts_as_identity(index) else 1
            layer.weights[:] += shrink * rng.uniform(-limit, limit, layer.weights.shape)
            layer.gate_weights[:] = rng.uniform(-limit, limit, layer.gate_weights.shape)
        return theta

    def compile(self) -> Stack:
        return Stack(self.sizes, self.gated, ACTIVATIONS.index(self.activation))


def make_layers(
    n_inputs: int, n_outputs: int, depth: Any, width: Any, activation: Any, gated: Any, gate_bias: Any, init: Any
) -> Layers:
    depth = check_count("depth", depth, minimum=0, maximum=MAX_DEPTH)
    widths: Sequence[Any] = list(width) if np.ndim(width) else [width] * depth
    if len(widths) != depth:
        raise ValueError(f"width has {len(widths)} entries, but depth is {depth}. Give one width, or one a layer.")
    sizes = (n_inputs, *(check_count("width", each, maximum=MAX_WIDTH) for each in widths), n_outputs)
    gated = check_flag("gated", gated)
    if gate_bias is None:
        gate_bias = -math.log(max(depth, 1))  # about 1/e of the input is then carried through all the layers
    if not isinstance(gate_bias, numbers.Real):
        raise TypeError(f"gate_bias must be a number or None, not {gate_bias!r}.")
    if not math.isfinite(gate_bias):
        raise ValueError(f"gate_bias must be finite, not {gate_bias}.")
    layers = Layers(
        sizes,
        tuple(gated and 0 < index < depth and sizes[index] == sizes[index + 1] for index in range(depth + 1)),
        check_choice("activation", activation, ACTIVATIONS),
        float(gate_bias),
        check_choice("init", init, INITS),
    )
    count = layers.n_parameters
    check_memory(8.0 * _COPIES * count, f"A network of {count:,} parameters", "Lower its depth or width.")
    return layers
