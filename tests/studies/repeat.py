import numpy as np
from joblib import Parallel, delayed


def repeat(trial, n_trials, n_jobs, *arguments, first_seed=0):
    """Run a trial with consecutive seeds, and stack its results."""
    seeds = range(first_seed, first_seed + n_trials)
    return np.array(Parallel(n_jobs)(delayed(trial)(seed, *arguments) for seed in seeds))


def percent(share):
    return f"{100 * share:.1f}%"
