"""What counts as a failed replicate."""

import pytest

from skherd import bootstrap
from tests.support import engagement_model


def test_a_bug_in_a_statistic_is_not_a_failed_replicate(feed):
    calls = []

    def statistic(model):
        calls.append(model)
        return float("no number" if len(calls) == 3 else model.coef_[0])

    model, likes = engagement_model(feed), feed.frame["likes"]
    with pytest.raises(ValueError, match="could not convert"):
        bootstrap(model, feed.frame, likes, statistic=statistic, n_resamples=8)
