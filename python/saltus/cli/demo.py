"""``saltus demo``. It uses only the public API."""

import itertools

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from typer import echo

import saltus as sl

_SHADES = " .:+#"
_SHOWN = 5
_CONFIDENCE_EDGES = (0.0, 0.5, 0.9, 0.99, 1.0)


def _calibration(confidence: np.ndarray, right: np.ndarray) -> None:
    tenths = np.minimum(confidence * 10, 9).astype(int)
    error = np.abs(np.bincount(tenths, confidence - right)).sum() / len(right)
    echo(f"Calibration error  {error:.3f} (over ten bins of confidence)\n")
    echo("  confidence    images   claimed   right")
    for low, high in itertools.pairwise(_CONFIDENCE_EDGES):
        inside = (low < confidence) & (confidence <= high)
        if inside.any():
            claimed, observed = confidence[inside].mean(), right[inside].mean()
            echo(f"  {low:4.0%} - {high:4.0%} {inside.sum():8d} {claimed:9.1%} {observed:7.1%}")


def _card(image: np.ndarray, digit: int, proba: np.ndarray) -> list[str]:
    shades = np.minimum(image.reshape(8, 8) * len(_SHADES) // 16, len(_SHADES) - 1).astype(int)
    picture = ["".join(_SHADES[shade] * 2 for shade in row) for row in shades]
    guesses = [f"  {guess}? {proba[guess]:.0%}" for guess in np.argsort(-proba)[:2]]
    return [*picture, f"  is a {digit}", *guesses]


def run(backend: str, draws: int, seed: int) -> None:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.3, random_state=0, stratify=y
    )
    # Pixels already share one scale, and standardising would magnify those that are rarely lit.
    labels = sl.likelihoods.Categorical()
    model = sl.Model(sl.MLP(hidden=(32,)), likelihood=labels, standardize=False)
    echo(f"Sampling a 64-32-10 network on {len(y_train):,} handwritten digits")
    posterior = sl.sample(
        model, X_train / 8 - 0.5, y_train, warmup=draws, draws=draws, seed=seed, backend=backend
    )
    predictive = posterior.predict(X_test / 8 - 0.5)
    proba, right = predictive.proba, predictive.label == y_test

    echo(f"\nBackend            {posterior.backend}")
    echo(f"Time               {posterior.seconds:.1f} s, warm-up included")
    echo(f"Draws              {posterior.chains} x {draws} by {posterior.method}")
    echo(f"Accuracy           {right.mean():.1%} on {len(y_test)} unseen digits")
    echo(f"Log loss           {-predictive.log_prob(y_test).mean():.3f}")
    _calibration(proba.max(axis=1), right)

    echo("\nThe least certain digits\n")
    least_sure = np.argsort(-predictive.entropy)[:_SHOWN]
    cards = [_card(X_test[i], y_test[i], proba[i]) for i in least_sure]
    for line in zip(*cards, strict=True):
        echo("".join(part.ljust(16) for part in line).rstrip())
