"""Runs on a Dask cluster. Warm-up's schedule stays with the caller, so the draws do not change."""
