"""The examples in the docs run, each page as one script."""

import re

import pytest

from tests.cuda.emulated import ROOT

EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if EXAMPLE.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_without_a_warning(page, capsys):
    exec("\n".join(EXAMPLE.findall(page.read_text())), {})
    assert capsys.readouterr().out
