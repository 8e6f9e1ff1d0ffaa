"""The first stage on one real page, beside mgcv's answer.

Data: Moro, Rita and Vala (2016), UCI Machine Learning Repository.
"""

import numpy as np
from sklearn.model_selection import KFold, cross_val_predict

from skherd import EdgeRankRegressor
from skherd.datasets import fetch_facebook_metrics

posts = fetch_facebook_metrics().frame
shown = posts["Lifetime Post Total Impressions"]
reach = EdgeRankRegressor(audience="Page total likes", post_type="Type").fit(posts, shown)
print(f"GCV {reach.gcv_[0]:.6f} on {reach.edf_[0]:.3f} degrees of freedom (mgcv: 1.252289, 12.355)")
print(reach.summary().round(3))

held_out = cross_val_predict(reach, posts, shown, cv=KFold(5, shuffle=True, random_state=0))
plain = np.expm1(reach.predict_link(posts))
print(f"Held-out predictions add up to {held_out.sum() / shown.sum():.1%} of the impressions.")
print(f"exp(fit) - 1 would give {plain.sum() / shown.sum():.1%}.")
