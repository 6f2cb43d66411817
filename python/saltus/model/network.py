"""The shape of a network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from saltus import arguments
from saltus.model.layers import Activation, Dense, Layer

ACTIVATIONS = tuple(each.name.lower() for each in Activation if each != Activation.IDENTITY)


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

    def layers(self, outputs: int) -> list[Layer]:
        activation = Activation[self.activation.upper()]
        hidden = [Dense(width, activation, self.bias) for width in self.hidden]
        return [*hidden, Dense(outputs, bias=self.bias)]

    @property
    def roles(self) -> dict[str, str]:
        """Of each group of weights, by its name, in their order in ``theta``."""
        layers = enumerate(self.layers(1))
        return {f"{p.prefix}{k}": p.role for k, layer in layers for p in layer.parameters((1,))}
