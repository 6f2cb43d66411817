"""Fits bde at its published settings. It pins an old BlackJAX, so it runs in its own environment.

python bde_peer.py DATA.npz RESULT.npz
"""

import os
import sys
import time

os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={len(os.sched_getaffinity(0))}"
os.environ["TQDM_DISABLE"] = "1"

import numpy as np
from bde import BdeRegressor

X_train, y_train, X_test, _ = np.load(sys.argv[1]).values()
start = time.perf_counter()
model = BdeRegressor(
    n_members=10,
    hidden_layers=[16] * 4,
    epochs=1200,
    patience=20,
    warmup_steps=50_000,
    n_samples=1000,
    n_thinning=10,
).fit(X_train, y_train)
seconds = time.perf_counter() - start
np.savez(sys.argv[2], *model.predict(X_test, mean_and_std=True), seconds)
