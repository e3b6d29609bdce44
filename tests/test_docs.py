"""Every Python snippet in the documentation runs, and so does every example."""

import re
import runpy

import pytest

from tests.support.docs import ROOT, snippets

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if snippets(page)]
PEER_IMPORT = re.compile(r"^(?:import|from) (jax|numpyro|pymc)\b", re.MULTILINE)


def peers_of(page):
    return set(PEER_IMPORT.findall(page.read_text()))


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * bool(peers_of(page))) for page in PAGES]
)
@pytest.mark.usefixtures("close_figures")
def test_snippets_run(page, tmp_path, monkeypatch):
    """A page's snippets share one namespace. An unexpected ConvergenceWarning fails the test."""
    for peer in peers_of(page):
        pytest.importorskip(peer)
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets(page)))
    assert "mc" in runpy.run_path(str(script))


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
@pytest.mark.usefixtures("close_figures")
def test_examples_run(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
