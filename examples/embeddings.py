"""Order unseen headlines with a sentence-embedding model as the vectorizer.

It needs `pip install sentence-transformers`, and downloads a small model.
Data: Matias, Munger, Aubin Le Quere and Ebersole (2021), the Upworthy Research Archive.
"""

from sentence_transformers import SentenceTransformer
from sklearn.preprocessing import FunctionTransformer

from skherd import SelectionCorrectedEngagement
from skherd.datasets import fetch_upworthy

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
arms = fetch_upworthy().arms
known = arms[arms["test_week"] <= 201443]
later = arms[~arms["headline"].isin(known["headline"])]

model = SelectionCorrectedEngagement(
    impressions="impressions",
    text="headline",
    vectorizer=FunctionTransformer(lambda texts: encoder.encode(texts)),
    controls="test",
).fit(known, known["clicks"])

later = later.assign(guess=model.predict_rate(later), rate=later["clicks"] / later["impressions"])
pairs = later.merge(later, on="test").query("rate_x > rate_y")
print(f"{(pairs['guess_x'] > pairs['guess_y']).mean():.1%} of later pairs are put in order.")
