import numpy as np
from joblib import Parallel, delayed


def repeat(trial, n_trials, n_jobs, *arguments):
    """Run a trial with seeds 0, 1, 2, ... and stack its results."""
    return np.array(Parallel(n_jobs)(delayed(trial)(seed, *arguments) for seed in range(n_trials)))


def percent(share):
    return f"{100 * share:.1f}%"
