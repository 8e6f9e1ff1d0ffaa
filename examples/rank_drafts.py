"""From raw post text to a ranking of drafts that have no impressions yet."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder

from skherd import EdgeRankRegressor, SelectionCorrectedEngagement
from skherd.datasets import make_feed

# Simulated posts get a text: a word for each attribute that they have, among idle ones.
feed, rng = (
    make_feed(60, 3000, max_age=3, n_bins=3, post_shock=0.25, random_state=0),
    np.random.default_rng(0),
)
WORDS = {"humor": "haha", "price": "dollars", "emotion": "love", "deal": "coupon"}
texts = {
    post: " ".join(
        [WORDS[name] for name in WORDS if has[name]]
        + [f"word{i}" for i in rng.integers(500, size=6)]
    )
    for post, has in feed.frame.groupby("post")[feed.content].first().iterrows()
}
posts = feed.frame.assign(text=feed.frame["post"].map(texts))
X, likes = posts[["page", "type", "age", *feed.audience, *feed.impressions, "text"]], posts["likes"]

# The words make the output a sparse matrix, so labels become codes and roles go by position.
columns = ColumnTransformer(
    [
        (
            "labels",
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
            ["page", "type"],
        ),
        ("numbers", "passthrough", ["age", *feed.audience, *feed.impressions]),
        ("words", CountVectorizer(binary=True), "text"),
    ],
    verbose_feature_names_out=False,
)
reach = EdgeRankRegressor(page=0, post_type=1, post_age=2, audience=slice(3, 6))
model = SelectionCorrectedEngagement(reach, impressions=slice(6, 9), dispersion=0.3)
grid = {
    "model__first_stage__family": ["lognormal", "poisson"],
    "model__first_stage__n_knots": [4, 10],
    "model__alpha": [30.0, 300.0],
}
search = GridSearchCV(Pipeline([("columns", columns), ("model", model)]), grid, cv=GroupKFold(3))
search.fit(X, likes, groups=posts["post"])
print(f"Best: {search.best_params_}, explaining {search.best_score_:.1%} of held-out deviance.\n")

# A draft needs a page, a type, an age and the audience. Its impressions stay blank.
candidates = ["Now only 20 dollars", "Haha, we love Mondays", "Here is a coupon", "Haha"]
drafts = X.iloc[[0] * len(candidates)].assign(text=candidates, type="photo", age=0)
drafts[feed.impressions] = np.nan
ranking = pd.Series(search.predict(drafts), candidates).sort_values(ascending=False)
print(f"Expected likes on the first day:\n{ranking.round(1).to_string()}")
