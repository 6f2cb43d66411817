"""``from_torch``, and with it the kernels' outputs and gradients beside PyTorch's."""

import numpy as np
import pytest

import saltus as sl
from saltus import likelihoods, priors

torch = pytest.importorskip("torch")
nn = torch.nn


class Module(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def block(*layers):
    return Module(lambda x, body: torch.relu(x + body(x)), nn.Sequential(*layers))


def normalised(channels):
    layer = nn.BatchNorm2d(channels)
    layer.running_mean.normal_(), layer.running_var.uniform_(0.5, 2)
    return layer


# Each with the shape of a row as it takes it, and whether its channels come first.
MODULES = {
    "lenet": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 6, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 4, (3, 2), bias=False),
            nn.AvgPool2d(2),
            nn.Tanh(),
            nn.Flatten(),
            nn.Dropout(),
            nn.Linear(16, 7),
            nn.LayerNorm(7),
            nn.GELU(),
            nn.Linear(7, 3),
        ),
        (2, 13, 10),
        True,
    ),
    "resnet": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 5, 3, 2),
            normalised(5),
            nn.SiLU(),
            block(nn.Conv2d(5, 5, 3, padding="same")),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(5, 3),
        ),
        (3, 9, 9),
        True,
    ),
    "pre-activation": (
        lambda: nn.Sequential(nn.Linear(2, 4), block(nn.Tanh(), nn.Linear(4, 4)), nn.Linear(4, 3)),
        (2,),
        False,
    ),
    "functional": (
        lambda: Module(
            lambda x, conv, out: out(
                nn.functional.max_pool1d(conv(x).relu(), 3).view(x.size(0), -1)
            ),
            nn.Conv1d(2, 4, 3),
            nn.Linear(12, 3),
        ),
        (2, 12),
        True,
    ),
    "lstm": (
        lambda: Module(
            lambda x, rnn, out: out(rnn(x)[1][0][-1]),
            nn.LSTM(2, 5, 2, batch_first=True),
            nn.Linear(5, 3),
        ),
        (11, 2),
        False,
    ),
    "gru": (
        lambda: Module(
            lambda x, conv, rnn, out: out(rnn(conv(x).transpose(1, 2))[0][:, -1]),
            nn.Conv1d(2, 3, 2),
            nn.GRU(3, 5, batch_first=True),
            nn.Linear(5, 3),
        ),
        (2, 11),
        True,
    ),
    "codes": (
        lambda: Module(
            lambda x, table, out: out(table(x).mean(1)), nn.Embedding(6, 4), nn.Linear(4, 3)
        ),
        (5,),
        False,
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_outputs_and_gradients_are_pytorchs(name):
    torch.manual_seed(0)
    build, shape, channels_first = MODULES[name]
    module, y = build().double().eval(), np.arange(70) % 3
    X = torch.randint(6, (70, *shape)) if name == "codes" else torch.randn(70, *shape).double()
    outputs = module(X)
    nn.functional.cross_entropy(outputs, torch.tensor(y), reduction="sum").backward()

    network, weights = sl.from_torch(module)
    model = sl.Model(network, priors.Normal(1e6), likelihoods.Categorical(), standardize=False)
    target = model.bind(X.movedim(1, -1 if channels_first else 1).numpy(), y)

    def theta(weights):
        return np.concatenate([weights[group].ravel() for group in model.groups])

    assert target.network()(theta(weights)) == pytest.approx(outputs.detach().numpy(), abs=1e-5)
    # Along a random change of each of PyTorch's parameters in turn.
    gradient = target.value_and_grad(theta(weights))[1]
    for parameter in module.parameters():
        before, step = theta(sl.from_torch(module)[1]), 1e-6 * torch.randn_like(parameter)
        parameter.data += step
        change = theta(sl.from_torch(module)[1]) - before
        assert gradient @ change == pytest.approx(
            -float((parameter.grad * step).sum()), rel=1e-3, abs=1e-10
        )


def test_a_recurrent_layer_in_a_sequential_gives_its_last_state():
    network, weights = sl.from_torch(nn.Sequential(nn.GRU(2, 4, batch_first=True), nn.Linear(4, 1)))
    assert network == sl.Sequential([sl.layers.GRU(4)])
    assert set(weights) == set(sl.Model(network).groups)


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (nn.Conv2d(2, 2, 3, dilation=2), "no dilation"),
        (nn.Conv1d(2, 2, 3, groups=2), "no groups"),
        (nn.MaxPool2d(3, 2), "stride equal to the size"),
        (nn.LSTM(2, 2, bidirectional=True, batch_first=True), "one direction"),
        (block(nn.ReLU(inplace=True), nn.Linear(2, 2)), "not in place"),
        (nn.LeakyReLU(), "no such layer"),
        (nn.Conv1d(2, 2, 3), "acts along the channels"),
        (Module(lambda x, rnn: rnn(x)[1][1][-1], nn.LSTM(2, 2, batch_first=True)), r"h\[-1\]"),
        (Module(lambda x, layer: x * layer(x), nn.Linear(2, 2)), "calls mul"),
    ],
)
def test_what_saltus_cannot_compute_is_refused(first, message):
    with pytest.raises(ValueError, match=message):
        sl.from_torch(nn.Sequential(first, nn.Linear(2, 1)))
