import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from skherd import measure_herding
from skherd.plots import CopyingDisplay
from tests.studies.thread_worlds import simulate


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("by", [False, True])
def test_dots_and_bars_are_the_tables(by):
    log = simulate(0, 0.3)
    table = measure_herding(
        log["choice"], group=log["thread"], by=log["thread"] % 2 if by else None
    )
    ax = CopyingDisplay(table).plot().ax_
    for k in (0, 1):
        assert_allclose(ax.lines[k].get_xdata(), table["coef"][k::2])
        bars = [segment[:, 0] for segment in ax.collections[k].get_segments()]
        assert_allclose(bars, table[["ci_low", "ci_high"]][k::2])
    assert [label.get_text() for label in ax.get_yticklabels()] == (
        ["0", "1", "1 - 0"] if by else [""]
    )


def test_rows_without_an_answer_get_words_and_no_dot():
    ax = CopyingDisplay(measure_herding(list("ab"))).plot().ax_
    assert [text.get_text() for text in ax.texts] == ["the data cannot tell"] * 2
    assert not any(len(line.get_xdata()) for line in ax.lines[:2])


def test_another_table_is_refused():
    with pytest.raises(ValueError, match="measure_herding"):
        CopyingDisplay(simulate(0, 0, n_threads=2)).plot()
