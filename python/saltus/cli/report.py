"""``saltus report``: one page that needs no other file, and runs no script."""

import base64
import io
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

from saltus import plots, scores
from saltus.estimators.base import Estimator

_MOST_CLASSES = 30
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2430; background: #fff; max-width: 52rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { margin: 2.2rem 0 .4rem }
.note { color: #566070; margin-top: .2rem }
.verdict { border-left: 5px solid #2e7d4f; background: #eef7f1; padding: .1rem 1rem }
.doubt { border-color: #b3590a; background: #fdf3e7 }
.scroll { overflow-x: auto } img { max-width: 100%; width: 34rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .3rem .7rem; text-align: left; border-bottom: 1px solid #dfe3e8 }
.counts td, .counts thead th { text-align: right }
.bar { display: inline-block; height: .7rem; background: #2a6fb0; margin-right: .5rem }
"""


def _picture(draw: Callable[..., Any], content: Any, description: str) -> str:
    figure, buffer = Figure(figsize=(5.6, 3.9), layout="constrained"), io.BytesIO()
    draw(content, figure.subplots())
    figure.savefig(buffer, format="png", dpi=170, metadata={"Software": None})
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'


def _table(header: Iterable[object], rows: Iterable[tuple[object, str]], style: str = "") -> str:
    """Each row is its name, which is escaped here, and its cells as HTML."""
    head = "".join(f"<th>{escape(str(name))}</th>" for name in header)
    body = "".join(f"<tr><th>{escape(str(name))}</th>{cells_}</tr>" for name, cells_ in rows)
    table = f'<table class="{style}"><thead><tr>{head}</tr></thead>{body}</table>'
    return f'<div class="scroll">{table}</div>'


def _verdict(estimator: Estimator) -> str:
    diagnosis = estimator.posterior_.diagnose()
    lines, doubt = diagnosis.sentences(), not diagnosis.ok or diagnosis.origin != "chains"
    first, *rest = map(escape, lines)
    details = "".join(f"<p>{line}</p>" for line in rest)
    style = "verdict doubt" if doubt else "verdict"
    return f'<h2>Verdict</h2><div class="{style}"><p><b>{first}</b></p>{details}</div>'


def _confusion(pairs: np.ndarray, classes: np.ndarray) -> str:
    counts = sparse.csr_array((pairs[:, 2], pairs[:, :2].T), shape=(len(classes),) * 2)
    true, predicted = counts.sum(axis=1), counts.sum(axis=0)
    shown = np.sort(np.argsort(-true, kind="stable")[:_MOST_CLASSES])
    rows = []
    for at, row in zip(shown, counts[shown][:, shown].toarray(), strict=True):
        tiles = "".join(
            f'<td style="background: rgba(42, 111, 176, {0.55 * count / max(true[at], 1):.2f})">'
            f"{count:,}</td>"
            for count in row
        )
        recall, precision = (
            f"{counts[at, at] / total:.0%}" if total else "" for total in (true[at], predicted[at])
        )
        rows.append((classes[at], f"{tiles}<td>{recall}</td><td>{precision}</td>"))
    some = f" These are the {_MOST_CLASSES} commonest of {len(classes):,}." * (
        len(classes) > len(shown)
    )
    return (
        '<h2>Confusion matrix</h2><p class="note">Each row is a true class, and each column a '
        f"predicted one.{some}</p>"
        + _table(["", *classes[shown], "recall", "precision"], rows, "counts")
    )


def _quality(estimator: Estimator, assessment: scores.Assessment | None) -> str:
    if assessment is None:
        return "<h2>Calibration</h2><p>To score this model, give --data and --target.</p>"
    caveat = (
        ""
        if assessment.held_out
        else " The model has seen them, so they flatter it: fit with --holdout, or give --data."
    )
    rows = [(name, f"<td>{value:.4g}</td>") for name, value in assessment.scores.items()]
    parts = [
        f'<h2>Scores</h2><p class="note">On {assessment.rows:,} '
        f"{escape(assessment.source)}.{caveat}</p>",
        _table([], rows),
        '<h2>Calibration</h2><p class="note">Honest probabilities lie on the diagonal.</p>',
        _picture(plots.draw_calibration, assessment.calibration, "Observed against claimed rates"),
    ]
    if assessment.confusion is not None:
        return "".join(parts) + _confusion(
            assessment.confusion, np.asarray(estimator.posterior_.classes)
        )
    if assessment.residuals is None:
        return "".join(parts)
    note = "In groups of rows with like predictions. The bars should about fill the band."
    picture = _picture(plots.draw_residuals, assessment.residuals, "Residuals against predictions")
    return "".join([*parts, f'<h2>Residuals</h2><p class="note">{note}</p>', picture])


def _relevance(estimator: Estimator) -> str:
    shares, notes = estimator.posterior_.relevance(), list(estimator.encoder_.describe().items())
    rows = [
        (
            notes[i][0],
            f'<td><span class="bar" style="width: {9 * shares[i] / (shares.max() or 1):.2f}rem">'
            f"</span>{shares[i]:.0%}</td><td>{escape(notes[i][1])}</td>",
        )
        for i in np.argsort(-shares, kind="stable")
    ]
    note = (
        "Each column's share of what reaches the network. Columns that say the same split theirs."
    )
    return f'<h2>Relevance</h2><p class="note">{note}</p>' + _table(
        ["column", "share", "read as"], rows
    )


def page(estimator: Estimator, assessment: scores.Assessment | None) -> str:
    posterior = estimator.posterior_
    task = "Regression" if posterior.classes is None else "Classification"
    title = escape(task if assessment is None else f"{task} of {assessment.target}")
    widths = [each.shape[-1] for each in posterior._fit.lowered.layout.graph.values[1:-1]]
    hidden = " and ".join(map(str, widths)) or "no"
    about = (
        f"A Bayesian neural network with {hidden} hidden units, fitted to {posterior.rows:,} "
        f"rows by {posterior.method}, with {posterior.chains * posterior.draws:,} draws."
    )
    if describe := getattr(estimator, "describe_target", None):
        about += f" It takes the target for {describe()}."
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1><p class="note">'
        f"{escape(about)}</p>\n"
        f"{_verdict(estimator)}\n{_quality(estimator, assessment)}\n"
        f"{_relevance(estimator)}\n</html>\n"
    )
