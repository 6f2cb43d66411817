"""Each peer gives quantiles at the midpoints of equal steps of probability, [level, row]."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

LEVELS = (np.arange(200) + 0.5) / 200


def crps(quantiles: np.ndarray, y: np.ndarray) -> float:
    errors, levels = (
        np.sort(quantiles, axis=0) - y,
        (np.arange(len(quantiles)) + 0.5) / len(quantiles),
    )
    return float(2 * np.mean(errors * ((errors > 0) - levels[:, None])))


def numbers(X: pd.DataFrame) -> np.ndarray:
    values = pd.get_dummies(X, drop_first=True).astype(float)
    return values.fillna(values.median()).to_numpy()


def catboost(X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> list[np.ndarray]:
    """Its two losses for distributions, each stopped early on a fifth of the rows."""
    from catboost import CatBoostRegressor

    def fitted(loss: str, **options: float) -> np.ndarray:
        model = CatBoostRegressor(
            loss_function=loss, verbose=0, allow_writing_files=False, **options
        )
        cut = len(y) // 5
        model.fit(X[cut:], y[cut:], eval_set=(X[:cut], y[:cut]), early_stopping_rounds=50)
        return model.predict(X_test).T

    levels = ",".join(f"{level:g}" for level in (np.arange(20) + 0.5) / 20)
    quantiles = fitted(f"MultiQuantile:alpha={levels}", learning_rate=0.08)
    mean, variance = fitted("RMSEWithUncertainty")
    normal = stats.norm.ppf(LEVELS[:, None], mean, np.sqrt(variance))
    return [each.clip(y.min(), None) for each in (quantiles, normal)]


def forest(X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> list[np.ndarray]:
    """At two sizes of leaf."""
    from quantile_forest import RandomForestQuantileRegressor

    options = {"max_features": 0.5, "max_samples_leaf": None, "n_jobs": -1, "random_state": 0}
    forests = (
        RandomForestQuantileRegressor(200, min_samples_leaf=leaf, **options) for leaf in (2, 10)
    )
    levels = ((np.arange(50) + 0.5) / 50).tolist()
    return [each.fit(X, y).predict(X_test, levels, weighted_leaves=True).T for each in forests]


def glm(X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> list[np.ndarray]:
    """Normal, gamma with a logistic hurdle, and for whole numbers negative binomial."""
    import statsmodels.api as sm

    X, X_test = (
        sm.add_constant((a - X.mean(0)) / X.std(0), has_constant="add") for a in (X, X_test)
    )
    levels, positive = LEVELS[:, None], y > 0
    with warnings.catch_warnings(action="ignore"):
        normal = sm.OLS(y, X).fit()
        found = [stats.norm.ppf(levels, normal.predict(X_test), np.sqrt(normal.scale)).clip(0)]
        family = sm.families.Gamma(sm.families.links.Log())
        start = sm.OLS(np.log(y[positive]), X[positive]).fit().params
        gamma = sm.GLM(y[positive], X[positive], family).fit(start, method="bfgs")
        chance = 1.0
        if not positive.all():
            chance = sm.GLM(positive, X, sm.families.Binomial()).fit().predict(X_test)
        own = (1 - (1 - levels) / chance).clip(0)
        found.append(
            stats.gamma.ppf(own, 1 / gamma.scale, scale=gamma.predict(X_test) * gamma.scale)
        )
        if np.all(y % 1 == 0) and y.max() < 1000:
            counts = sm.NegativeBinomial(y, X).fit(disp=0, maxiter=300)
            excess = max(counts.params[-1], 1e-6)
            found.append(
                stats.nbinom.ppf(levels, 1 / excess, 1 / (1 + counts.predict(X_test) * excess))
            )
            found.append(found[0].round())
    return found


PEERS = {"CatBoost": catboost, "forest": forest, "GLM": glm}
