import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from tests.benchmarks.timing import CORES


def _replicate(model, frame, rows_of_page, seed):
    drawn = np.random.default_rng(seed).integers(len(rows_of_page), size=len(rows_of_page))
    sample = frame.take(np.concatenate([rows_of_page[page] for page in drawn]))
    return clone(model).fit(sample, sample["likes"]).coef_


def resample_pages(model, frame, n_resamples):
    """Resample pages and refit through the public interface. The caller times it."""
    rows_of_page = list(frame.groupby("page").indices.values())
    tasks = (delayed(_replicate)(model, frame, rows_of_page, seed) for seed in range(n_resamples))
    return np.array(Parallel(CORES)(tasks))
