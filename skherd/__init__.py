"""scikit-learn estimators for herding and feed selection in social-media data."""

from skherd.engagement.estimator import SelectionCorrectedEngagement
from skherd.exports.tidy import pivot_bins, tidy_export
from skherd.growth.counting import count_arrivals
from skherd.growth.estimator import BassRegressor
from skherd.herding.classifier import HerdingClassifier
from skherd.herding.comparison import compare_herding_models
from skherd.herding.measure import measure_herding
from skherd.herding.permutation import HerdingTestResult, herding_test
from skherd.herding.transformer import EarlierChoices
from skherd.ranking.table import rank_content
from skherd.reach.regressor import EdgeRankRegressor
from skherd.resampling.bootstrap import bootstrap
from skherd.resampling.result import BootstrapResult

__all__ = [
    "BassRegressor",
    "BootstrapResult",
    "EarlierChoices",
    "EdgeRankRegressor",
    "HerdingClassifier",
    "HerdingTestResult",
    "SelectionCorrectedEngagement",
    "bootstrap",
    "compare_herding_models",
    "count_arrivals",
    "herding_test",
    "measure_herding",
    "pivot_bins",
    "rank_content",
    "tidy_export",
]
