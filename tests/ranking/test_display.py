import matplotlib.pyplot as plt
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skherd import rank_content
from skherd.plots import RankingDisplay


@pytest.fixture
def ranking():
    rows = [
        (1, "Save $5 on $^ today", 9000, 180),
        (1, "Meet\nthe team", 9000, 290),
        (2, "lucky", 2, 1),
    ]
    tests = pd.DataFrame(rows, columns=["test", "ad", "seen", "taps"])
    yield rank_content(tests, "ad", impressions="seen", outcome="taps", random_state=0)
    plt.close("all")


def test_it_shows_adjusted_beside_raw_rates(ranking):
    ax = RankingDisplay.from_ranking(ranking).ax_
    ax.figure.canvas.draw()  # dollar signs are no mathematics
    adjusted, raw, far = ax.lines
    assert_allclose(adjusted.get_xdata(), 100 * ranking["rate"])
    assert_allclose(raw.get_xdata(), [290 / 90, 2])
    assert far.get_ydata().tolist() == [ranking.index.get_loc("lucky")]
    assert_allclose(
        [bar[:, 0] for bar in ax.collections[0].get_segments()],
        100 * ranking[["ci_low", "ci_high"]],
    )
    assert "Meet the team" in [label.get_text() for label in ax.get_yticklabels()]
    assert "sampling noise only" in ax.get_xlabel()


def test_it_says_when_it_leaves_rows_out(ranking):
    ax = RankingDisplay.from_ranking(pd.concat({"spring": ranking}), top=2).ax_
    assert ax.get_yticklabels()[0].get_text().startswith("spring, ")
    assert len(ax.get_yticks()) == 2
    assert "first 2 of 3" in ax.get_xlabel()
