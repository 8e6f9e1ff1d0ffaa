"""A job past a limit is refused before memory is taken, and one of real size is not."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's limit on a process's data"
)

PRELUDE = """
import resource
import numpy as np, pandas as pd, psutil, pytest
from skherd import *
from skherd.datasets import make_feed
from tests.support import engagement_model, reach_model

def cap(total):
    resource.setrlimit(resource.RLIMIT_DATA, (int(total),) * 2)
"""
TOO_LARGE = """
n = 10**6
rows = np.arange(n)
table = pd.DataFrame({"text": "words " + pd.Series(rows).astype(str), "one": 1, "y": rows % 2})
table = table.assign(many=rows % 5000, some=pd.Categorical(rows % 900), other=pd.Categorical(rows % 899), x=rows / n)
engage = lambda **p: SelectionCorrectedEngagement(impressions="one", exposure="observed", **p).fit(table, table["y"])
from scipy import sparse
wide = HerdingClassifier("random").fit(np.zeros((900, 900)), np.arange(900).astype(str))
counts = pd.DataFrame(np.zeros((10_000, 2001), bool)).rename(columns=str)
labels = (np.arange(10_000) % 2001).astype(str)
jobs = [
    lambda: EarlierChoices("text").fit_transform(table),
    lambda: EarlierChoices("many").fit_transform(table),
    lambda: EarlierChoices("y", classes=range(5000)).fit_transform(table),
    lambda: EarlierChoices("some").fit_transform(table),
    lambda: wide.predict_proba(sparse.csc_array((n, 900))),
    lambda: HerdingClassifier(covariates=["g", "x"]).fit(counts.assign(g=pd.Categorical(rows[:10_000] % 5000), x=table["x"]), labels),
    lambda: herding_test(table["text"]),
    lambda: compare_herding_models(table["text"]),
    lambda: HerdingClassifier().fit(table[["one"]].to_numpy(), table["text"]),
    lambda: EdgeRankRegressor(post_type="text").fit(table, table["y"]),
    lambda: EdgeRankRegressor(post_age="x").fit(table, table["y"]),
    lambda: EdgeRankRegressor(page="page", covariates="some").fit(table.assign(page=rows % 600_000), table["y"]),
    lambda: EdgeRankRegressor(page="many", audience="x", monotonic=True).fit(table, table["y"]),
    lambda: engage(content="text"),
    lambda: engage(content=["some", "other"], interactions=[("some", "other")]),
    lambda: pivot_bins(table, post="many", bins="text", impressions="one"),
    lambda: pivot_bins(table, post="x", bins="some", impressions="one"),
    lambda: rank_content(table[:5000], "many", bins="some", impressions="one", outcome="y"),
    lambda: BassRegressor(covariates=["a", "b"]).fit(pd.DataFrame({"a": pd.Categorical(rows % 99), "b": pd.Categorical(rows % 97)}), rows % 2),
]
cap(psutil.Process().memory_info().data + 0.5e9)
for job in jobs:
    with pytest.raises(ValueError, match="limit|at most"):
        job()
"""
PAPER_SIZE = """
import io, joblib
cap(4e9)
feed = make_feed(paper_size=True, random_state=0)
frame = feed.frame
assert (frame["page"].nunique(), frame["post"].nunique(), frame["age"].nunique(), len(feed.audience)) == (782, 106_316, 16, 14)
model = engagement_model(feed, n_jobs=2).fit(frame, frame["likes"])
assert np.abs(model.coef_ - feed.coef["likes"]).max() < 0.04
assert np.array_equal(engagement_model(feed).fit(frame, frame["likes"]).summary(), model.summary())
joblib.dump(model, saved := io.BytesIO())
assert saved.tell() < 5e6
"""


@pytest.mark.parametrize("job", [TOO_LARGE, PAPER_SIZE], ids=["refused", "paper size"])
def test_under_a_memory_cap(job, pytestconfig):
    # Address space that libraries reserve and never use would count against the cap.
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "2"}
    command = [sys.executable, "-c", PRELUDE + job]
    result = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
