"""A column of raw text, as features."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import FeatureUnion

from skherd._base.groups import compact, is_constant_within
from skherd._base.typing import Array
from skherd._tables.clusters import Clusters
from skherd._tables.numbers import refuse


class Texts(NamedTuple):
    """Each row's position among the sorted distinct texts. A blank is the empty text."""

    codes: Array
    distinct: list[str]

    @classmethod
    def read(cls, column: pd.Series) -> "Texts":
        """Read a column."""
        values = column.astype(object).where(column.notna(), "")
        if infer_dtype(values) != "string":
            bad = np.array([not isinstance(value, str) for value in values])
            refuse(column, bad, "values that are not text", "Convert it with astype('string').")
        codes, found = pd.factorize(values)
        stripped, distinct = pd.factorize(found.str.strip(), sort=True)
        return cls(stripped[codes], distinct.tolist())

    def fit_features(
        self, vectorizer: BaseEstimator | None, name: object
    ) -> tuple[BaseEstimator, Array | sparse.csr_array]:
        """Fit a copy of a vectorizer, on which a text that is repeated has no more say."""
        if not any(self.distinct):
            raise ValueError(f"Column {name!r} is blank in every row. Name another as text.")
        vectorizer = default_vectorizer() if vectorizer is None else clone(vectorizer)
        return vectorizer, self._by_row(vectorizer.fit_transform(self.distinct))

    def features(self, vectorizer: BaseEstimator) -> Array | sparse.csr_array:
        """Return each row's features."""
        return self._by_row(vectorizer.transform(self.distinct))

    def _by_row(self, features: Array | sparse.spmatrix) -> Array | sparse.csr_array:
        as_matrix = sparse.csr_array if sparse.issparse(features) else np.asarray
        return as_matrix(features, dtype=float)[self.codes]

    def join(self, clusters: Clusters) -> Clusters:
        """Let rows with the same text depend on each other too, unless it is blank."""
        is_blank = (self.codes == 0) & (self.distinct[0] == "")
        codes = np.where(is_blank, len(self.distinct) + clusters.codes, self.codes)
        codes = compact(codes, int(codes.max()) + 1)[0]
        if clusters.why_no_errors or is_constant_within(clusters.codes, codes):
            return clusters
        if is_constant_within(codes, clusters.codes):
            return Clusters.of(codes, "text")
        return clusters._replace(kind=f"{clusters.kind} and text", crossed=codes)


def default_vectorizer() -> FeatureUnion:
    """Weigh words, marks and emoji, and runs of letters, which need no spaces between words."""
    tfidf = partial(TfidfVectorizer, sublinear_tf=True)
    words = tfidf(token_pattern=r"\w+(?:['\u2019]\w+)*|[^\w\s]", ngram_range=(1, 2))
    letters = tfidf(analyzer="char_wb", ngram_range=(2, 5))
    return FeatureUnion([("word", words), ("letters", letters)])


def feature_names(vectorizer: BaseEstimator, n_features: int) -> Array:
    """Return the vectorizer's names for its features, or else their numbers."""
    try:
        return np.asarray(vectorizer.get_feature_names_out())
    except AttributeError:  # hashing and embeddings have none
        return np.arange(n_features)
