"""A small table with a column of every kind."""

import warnings

import numpy as np
import pandas as pd

import saltus as sl


def houses(rows=120, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.uniform(40, 200, rows).round(1),
            "income": random.lognormal(8, 1.2, rows).round(2),
            "town": random.choice(["Old Town", "harbour", "Hills"], rows),
            "garden": random.random(rows) < 0.4,
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(1200, size=rows), "D"),
            "age": np.where(random.random(rows) < 0.15, np.nan, random.integers(80, size=rows)),
        }
    )
    price = (
        2 * frame.area + 100 * (frame.town == "Hills") + 40 * frame.garden + 60 * frame.age.isna()
    )
    return frame, (price + random.normal(0, 10, rows)).round(2).rename("price")


def quick(estimator, X, y, fit=None, **settings):
    """A fit that is too short to be trusted, and need not be."""
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        return estimator(**{"effort": 0.05} | settings).fit(X, y, **fit or {})
