"""Spam, from word frequencies and from raw text."""

import warnings

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.datasets import load_breast_cancer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import saltus as sl
from benchmarks import datasets
from benchmarks.scores import with_error
from benchmarks.tables import print_table

ABSTAINING = np.linspace(0, 0.2, 21)


def _messages(small: bool) -> tuple[np.ndarray, np.ndarray]:
    if not small:
        frame = pd.read_csv(datasets.folder("sms_spam") / "data.csv", na_filter=False)
        return frame["text"].to_numpy(), frame["label"].to_numpy() == "spam"
    random, spam = np.random.default_rng(0), np.arange(200) % 5 == 0
    words = ["see", "you", "at", "home", "call", "now", "free", "prize", "win"]
    return np.array(
        [" ".join(random.choice(words[4:] if each else words[:6], 6)) for each in spam]
    ), spam


def report(small: bool, ax: Axes) -> None:
    # Single digits and runs of them mark spam, so a word is any run of letters or one other sign.
    words = TfidfVectorizer(token_pattern=r"[a-z]+|\S", min_df=2, sublinear_tf=True)
    tasks = {
        "spambase": (
            load_breast_cancer(return_X_y=True) if small else datasets.table("spambase"),
            FunctionTransformer(),
        ),
        "SMS text": (_messages(small), words),
    }
    rows = []
    for name, ((X, y), reader) in tasks.items():
        scores, curves = [], []
        for seed in range(2 if small else 3):
            split = datasets.stratified(X, y, seed)
            pipeline = make_pipeline(
                reader, sl.BNNClassifier(effort=0.03 if small else 0.6, random_state=seed)
            )
            with warnings.catch_warnings(action="ignore", category=sl.DataWarning):  # of copies
                pipeline.fit(split.X_train, split.y_train)
            predictive = pipeline[-1].predictive(pipeline[0].transform(split.X_test))
            y_test = split.y_test
            surest_first = (predictive.label == y_test)[np.argsort(predictive.entropy)]
            curves.append(
                [surest_first[: round(len(y_test) * (1 - share))].mean() for share in ABSTAINING]
            )
            scores.append(
                [
                    curves[-1][0],
                    *(score(y_test, predictive.label) for score in (precision_score, recall_score)),
                    curves[-1][5],
                ]
            )
        rows.append([name, *map(with_error, np.transpose(scores))])
        ax.plot(100 * ABSTAINING, 100 * np.mean(curves, axis=0), label=name)
    ax.set(
        xlabel="% of messages passed to a person", ylabel="% right, of the rest", title="Abstaining"
    )
    ax.legend(frameon=False)
    print_table(
        "Spam",
        ["data", "accuracy", "precision", "recall", "accuracy without the least sure 5%"],
        rows,
    )
