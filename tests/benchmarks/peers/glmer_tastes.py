import subprocess
import tempfile
from pathlib import Path

import numpy as np

SCRIPT = """
suppressMessages(library(lme4))
d <- read.csv("log.csv")
seconds <- system.time(fit <- glmer(y ~ lean + (1 | thread), d, binomial))
writeBin(c(seconds[["user.self"]], as.numeric(fitted(fit))), "answer")
"""


def fit(seen, y):
    """Fit a logit on how the thread leans so far. Return the CPU time and the fitted chances."""
    first, second = seen.iloc[:, 0], seen.iloc[:, 1]
    table = seen[["thread"]].assign(y=1 * y, lean=(first - second) / (first + second).clip(1))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "log.csv"), index=False)
        subprocess.run(["Rscript", "-e", SCRIPT], cwd=folder, check=True)
        answer = np.fromfile(Path(folder, "answer"))
    return answer[0], answer[1:]
