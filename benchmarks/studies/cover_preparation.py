"""Singh's preparation of the forest cover table, as scikit-learn transformers."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import saltus as sl

MEASURES = (
    "elevation", "aspect", "slope", "to water", "above water", "to road", "shade 9am", "shade noon",
    "shade 3pm", "to fire",
)  # fmt: skip
AREAS, SOILS = [f"area {k}" for k in range(1, 5)], [f"soil {k}" for k in range(1, 41)]
COLUMNS = [*MEASURES, *AREAS, *SOILS]
_TRIMMED = ["elevation", "slope", "shade 9am", "shade noon", "shade 3pm", "to fire"]
_DIRECTIONS = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")
# The first two digits of each soil type's ELU code: its climatic and its geologic zone.
_ZONES = np.repeat([27, 35, 42, 47, 51, 61, 67, 71, 72, 77, 87], [6, 2, 1, 4, 2, 2, 1, 3, 2, 11, 6])


class OutliersToMean(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.feature_names_in_, self.n_features_in_ = np.array(X.columns, dtype=object), X.shape[1]
        self.mean_, self.sd_ = X.mean(), X.std()
        return self

    def transform(self, X):
        return X.mask((X - self.mean_).abs() > 3 * self.sd_, self.mean_, axis=1)


class Significant(SelectorMixin, BaseEstimator):
    """Keeps the inputs that pass Wald's test, at 5%, in a multinomial logistic regression."""

    def fit(self, X, y):
        self.feature_names_in_, self.n_features_in_ = np.array(X.columns, dtype=object), X.shape[1]
        model = sl.Model(sl.MLP(()), sl.priors.Normal(10.0), sl.likelihoods.Categorical(), False)
        draws = sl.approximate(model, X, y, sl.Laplace(epochs=10), progress=False).weights["w0"][0]
        contrasts = (draws[..., 1:] - draws[..., :1]).swapaxes(0, 1).astype(np.float64)
        statistics = [c.mean(0) @ np.linalg.solve(np.cov(c.T), c.mean(0)) for c in contrasts]
        self.p_values_ = stats.chi2.sf(statistics, contrasts.shape[-1])
        return self

    def _get_support_mask(self):
        return self.p_values_ < 0.05


def _directions(X: pd.DataFrame) -> pd.DataFrame:
    """As in R, the first level of each factor is left to the intercept."""
    octant = np.round(X["aspect"] / 45) % 8
    return pd.DataFrame({name: 1.0 * (octant == k) for k, name in enumerate(_DIRECTIONS) if k})


def _soil_groups(X: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {f"zone {z}": X.loc[:, z == _ZONES].sum(axis=1) for z in np.unique(_ZONES)[1:]}
    )


def preparation():
    """All but the dropping of inputs, which ``Significant`` does."""
    return make_column_transformer(
        (make_pipeline(OutliersToMean(), StandardScaler()), _TRIMMED),
        (StandardScaler(), ["to water", "above water", "to road"]),
        (FunctionTransformer(_directions), ["aspect"]),
        (FunctionTransformer(_soil_groups), SOILS),
        ("passthrough", AREAS[1:]),
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
