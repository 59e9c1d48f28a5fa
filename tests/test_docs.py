"""The manual's examples and the notebooks."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxksz as jk
from jaxksz.cli.arguments import make_parser
from jaxksz.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
LONG = {"calibration.md", "fitting.md", "emulators.md", "recipes.md", "extending.md", "models.md"}
LONG |= {"physics.md", "21cmfast.md", "spectra.md", "surveys.md", "stand-in.md"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = re.findall(r"(?:^|&& )jaxksz (.*)", "".join(blocks(page, "sh")), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in LONG))
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in blocks(page, "python"):
        exec(example, namespace)
    plt.close("all")
    assert "jk" in namespace
    if page.name == "quickstart.md":
        assert {main(words) for words in commands(page)} == {0}


def test_every_command_shown_is_valid():
    shown = [make_parser().parse_args(words).command for page in PAGES for words in commands(page)]
    assert len(set(shown)) >= 9


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")), ids=lambda page: page.name)
def test_links_outside_the_manual_resolve(page):
    links = re.findall(r"\]\(([\w/.-]+)[)#]", page.read_text())
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r":: jaxksz\.(\w+)", (ROOT / "docs/api.rst").read_text())
    assert sorted(listed) == sorted(jk.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.long
def test_a_notebook_draws_its_figures_without_a_warning(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("JAXKSZ_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.delenv("XLA_FLAGS")
    notebook = nbformat.read(path, as_version=4)

    def figures():
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert not [own.text for own in outputs if "Warning" in own.get("text", "")]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    stored = figures()
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert figures() == stored >= 3
