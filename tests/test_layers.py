"""Imports point one way."""

import ast

from tests.cuda.emulated import ROOT

PACKAGE = ROOT / "python/saltus"
LAYERS = [
    "model",
    "storage",
    "tables",
    "backends",
    "posterior",
    "inference",
    "bridges",
    "estimators",
    "cli",
]


def test_no_layer_imports_from_one_above_it():
    upward = set()
    for level, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                parts = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
                if parts[:1] == ["saltus"] and set(parts[1:2]) & set(LAYERS[level + 1 :]):
                    upward.add((path.relative_to(PACKAGE).as_posix(), node.module))
    # `Model.bind` is a front door that users expect on the model.
    assert upward == {("model/model.py", "saltus.inference.target")}
