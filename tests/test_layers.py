"""Imports point one way."""

import ast
import re

from tests.cuda.emulated import ROOT

PACKAGE = ROOT / "python/saltus"
LAYERS = [
    "model", "likelihoods", "priors", "storage", "tabular", "backends", "posterior", "inference",
    "bridges", "scores", "estimators", "loading", "plots", "cli",
]  # fmt: skip


def imported(path):
    """The layers that a file imports. The whole package counts as the top one."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, *rest in (f"{start}{alias.name}".split(".") for alias in node.names):
                if top == "saltus" and rest[:1] not in (["_cpu"], ["_cuda"]):
                    yield rest[0] if rest and rest[0] in LAYERS else "cli"


def test_no_layer_imports_from_one_above_it():
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE)
        if not name.parts[0].startswith("__"):
            above = LAYERS[LAYERS.index(name.parts[0].removesuffix(".py")) + 1 :]
            upward |= {(name.as_posix(), layer) for layer in imported(path) if layer in above}
    # `Model.bind` is a front door that users expect on the model.
    assert upward == {("model/model.py", "inference")}


def test_the_core_includes_no_backend_and_kernels_no_bindings():
    allowed = {"core": {"core"}, "cpu": {"core", "cpu"}, "cuda": {"core", "cuda"}}
    for folder, folders in allowed.items():
        text = "".join(path.read_text() for path in (ROOT / "cpp" / folder).iterdir())
        assert set(re.findall(r'#include "(\w+)/', text)) == folders
