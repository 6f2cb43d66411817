"""Imports point one way, and the two languages agree on what they share."""

import ast
import graphlib
import re
import shutil
import subprocess
from enum import IntEnum

import pytest

from saltus.backends import contract
from saltus.data import rows
from saltus.lowering import program
from saltus.model import graph, priors
from saltus.model.likelihoods import base
from tests.cuda.emulated import ROOT

PACKAGE = ROOT / "python/saltus"
LAYERS = [
    "_cpu", "_cuda", "arguments", "model", "layers", "likelihoods", "priors", "data", "lowering",
    "backends", "posterior", "scores", "fitting", "mcmc", "approximations", "io", "tabular", "api",
    "bridges", "estimators", "loading", "plots", "", "cli", "__main__",
]  # fmt: skip
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(path):
    """Saltus's modules that a file imports, anywhere: in functions, and for types alone."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (f"{start}{alias.name}" for alias in node.names):
                if name.split(".")[0] == "saltus":
                    yield name if name in MODULES or name == "saltus._cpu" else node.module


def height(module):
    return LAYERS.index([*module.split("."), ""][1])


def test_no_layer_imports_from_one_above_it():
    pairs = [(module, other) for module, path in MODULES.items() for other in imported(path)]
    assert len(pairs) > 300
    assert [(module, other) for module, other in pairs if height(other) > height(module)] == []


def test_there_is_no_cycle_of_imports():
    graph = {module: set(imported(path)) - {module} for module, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_only_lowering_and_the_backends_know_the_kinds_of_layer_and_formula():
    for module, path in MODULES.items():
        if re.search(r"OperationKind|LikelihoodFamily", path.read_text()):
            assert module.split(".")[1] in ("model", "lowering", "backends"), module


def test_the_core_includes_no_network_and_kernels_no_bindings():
    allowed = {
        "core": set(),
        "network": set(),
        "cpu": {"cpu", "network"},
        "cuda": {"cuda", "network"},
    }
    for folder, folders in allowed.items():
        text = "".join(path.read_text() for path in (ROOT / "cpp" / folder).rglob("*.*"))
        assert set(re.findall(r'#include "(\w+)/', text)) == {"core", *folders}


def test_enumerations_are_the_same_in_both_languages():
    text = "".join(path.read_text() for path in (ROOT / "cpp").rglob("*.hpp"))
    text = re.sub("//.*", "", text)
    native = {
        name: re.findall(r"\w+", members)
        for name, members in re.findall(r"enum class (\w+) \{([^}]*),\s*count\s*\}", text)
    }
    python = {
        kind.__name__: [kind(code).name.lower() for code in range(len(kind))]
        for module in (contract, program, rows, graph, priors, base)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, IntEnum) and len(kind)
    }
    assert native == python | {
        "Element": list(map(str, rows.ELEMENTS)),
        "Statistic": list(contract.STATISTICS),
    }


@pytest.mark.skipif(not shutil.which("g++"), reason="needs GCC")
@pytest.mark.parametrize(
    ("header", "last"), [("core/model.hpp", "  custom,"), ("network/program.hpp", "  dense,")]
)
def test_a_kind_that_no_kernel_handles_does_not_compile(header, last, tmp_path):
    copy = shutil.copytree(ROOT / "cpp", tmp_path / "cpp")
    (copy / header).write_text((copy / header).read_text().replace(last, f"{last} novel,"))
    (flag,) = re.findall(r"-Werror=switch", (copy / "cpu/CMakeLists.txt").read_text())
    command = ["g++", "-std=c++20", "-fsyntax-only", flag, f"-I{copy}", copy / "cpu/kernels.cpp"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert re.search("novel.* not handled in switch", result.stderr)
