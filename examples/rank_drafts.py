"""From raw post text to a ranking of drafts that have no impressions yet."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from skherd import EdgeRankRegressor, SelectionCorrectedEngagement
from skherd.datasets import make_feed

# Simulated posts get a text: a word for each attribute that they have, among idle ones.
feed = make_feed(60, 3000, max_age=1, n_bins=3, post_shock=0.25, promotion=0.5, random_state=0)
posts, rng = feed.frame, np.random.default_rng(0)
WORDS = np.array(["haha", "dollars", "love", "coupon"])
posts["text"] = [
    " ".join([*WORDS[has], *(f"word{i}" for i in rng.integers(100, size=6))])
    for has in posts[feed.content].to_numpy(bool)
]

reach = EdgeRankRegressor(audience=feed.audience, page="page", post_type="type")
model = SelectionCorrectedEngagement(
    reach, impressions=feed.impressions, text="text", vectorizer=CountVectorizer(binary=True)
).fit(posts, posts["likes"])

# A draft needs its text and what the first stage reads: a page, its audience and a type.
texts = ["Now only 20 dollars", "Haha, we love Mondays", "Here is a coupon", "Haha"]
page = posts.iloc[0][["page", *feed.audience]].to_dict()
drafts = pd.DataFrame({"text": texts, "type": "photo", **page}, index=texts)
ranking = model.predict_interval(drafts).sort_values("expected", ascending=False)
print(f"Likes on the first day, with 90% intervals:\n{ranking.round()}")
