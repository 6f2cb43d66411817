"""The shape of a network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from saltus.model import arguments

# In the order of `Activation` in cpp/core/records.hpp.
ACTIVATIONS = ("tanh", "relu", "silu", "gelu", "sigmoid")


@dataclass(frozen=True)
class MLP:
    """A multilayer perceptron. Its input and output widths follow from the data.

    Args:
        hidden: The width of each hidden layer. ``()`` is a linear model.
        activation: ``"tanh"``, ``"relu"``, ``"silu"``, ``"gelu"`` or ``"sigmoid"``.
        bias: Whether the layers have biases.
    """

    hidden: Sequence[int] = (50,)
    activation: str = "tanh"
    bias: bool = True

    def __post_init__(self) -> None:
        widths = self.hidden if isinstance(self.hidden, Iterable) else (self.hidden,)
        hidden = tuple(arguments.whole("Each width in hidden", width, 1) for width in widths)
        object.__setattr__(self, "hidden", hidden)
        arguments.one_of("activation", self.activation, ACTIVATIONS)
        object.__setattr__(self, "bias", arguments.flag("bias", self.bias))
