"""Every example, docstring example and Python block runs, and prints what the text says."""

import doctest
import inspect
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString

import skherd
from skherd import datasets, plots

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
PUBLIC = {
    name: getattr(module, name) for module in (skherd, datasets, plots) for name in module.__all__
}
EXAMPLES_PRINT = {
    "ad_campaign.py": "RMS distance from the answer, corrected: 0.018",
    "embeddings.py": "of later pairs are put in order",
    "facebook_contest.py": "there is no evidence of herding",
    "facebook_metrics.py": "GCV 1.252289 on 12.355",
    "musiclab.py": "-28063.432",
    "pictures.py": "The pictures are in",
    "quickstart.py": "uncorrected",
    "rank_ads.py": "The winner is 'Only 3% of donors",
    "rank_drafts.py": r"Haha, we love Mondays .*\nHaha .*\nHere is a coupon .*\nNow only 20 dollars",
}

pytestmark = pytest.mark.filterwarnings("ignore:Left out as totals")


@pytest.fixture
def prepare(real, tmp_path, monkeypatch):
    """Work in an empty folder, and skip if data that the text loads cannot be had."""
    monkeypatch.chdir(tmp_path)
    yield lambda text: [real(name) for name in set(re.findall(r"fetch_(\w+)\(", text))]
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks(page, prepare, capsys):
    blocks, namespace = BLOCK.findall(page.read_text("utf-8")), {"__name__": "__main__"}
    prepare("".join(code for code, _ in blocks))
    for code, output in blocks:
        exec(compile(code, page.name, "exec"), namespace)
        assert capsys.readouterr().out.split() == output.split()


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name
)
def test_examples(script, prepare, capsys, monkeypatch):
    if script.name == "embeddings.py":
        pytest.importorskip("sentence_transformers")
    prepare(script.read_text("utf-8"))
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(EXAMPLES_PRINT[script.name], capsys.readouterr().out)


@pytest.mark.parametrize("name", [name for name, item in PUBLIC.items() if ">>>" in item.__doc__])
def test_docstring_examples(name):
    test = doctest.DocTestParser().get_doctest(
        inspect.getdoc(PUBLIC[name]), dict(PUBLIC), name, None, None
    )
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("name", [name for name in PUBLIC if not name.endswith("Result")])
def test_docstrings_list_the_parameters_of_their_signatures(name):
    item = PUBLIC[name]
    methods = [
        getattr(item, key)
        for key in {*vars(item), *{"fit"}.intersection(dir(item))}
        if not key.startswith(("_", "set_")) and callable(getattr(item, key))
    ]
    for function in [item, *methods]:
        documented = [
            parameter.name for parameter in NumpyDocString(inspect.getdoc(function))["Parameters"]
        ]
        assert documented == [
            key for key in inspect.signature(function).parameters if key != "self"
        ]
