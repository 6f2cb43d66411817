"""The examples in the docs run, each page as one script."""

import importlib.util
import re
import warnings

import pytest

from tests.cuda.emulated import ROOT

EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
FRAMEWORK = re.compile(r"^(?:import|from) (blackjax|numpyro|pymc|botorch)\b", re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
    if EXAMPLE.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_without_a_warning(page, capsys, tmp_path, monkeypatch):
    """An example for another framework runs where that is installed, and may warn."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in EXAMPLE.findall(page.read_text()):
        frameworks = FRAMEWORK.findall(example)
        if all(map(importlib.util.find_spec, frameworks)):
            with warnings.catch_warnings(action="ignore" if frameworks else "error"):
                exec(example, names)
    assert capsys.readouterr().out
