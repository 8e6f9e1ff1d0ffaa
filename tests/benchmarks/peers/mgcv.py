import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.timing import CORES

# bam rounds the audience to 1,000 even steps, which hides the growth of all but large pages.
TOLERANCE = 0.1
SCRIPT = """
suppressMessages(library(mgcv))
d <- read.csv("panel.csv")
for (name in c("page", "type", "age")) d[[name]] <- factor(d[[name]])
model <- log1p(shown) ~ page + type + age + s(fans, bs = "cr", k = 10)
seconds <- system.time(fit <- bam(model, data = d, discrete = TRUE, nthreads = {threads}))[["elapsed"]]
writeBin(c(seconds, as.numeric(fitted(fit))), "answer")
"""


def fit_bin(panel):
    """Fit one bin, with the cores given to bam or to its BLAS, whichever is quicker."""
    answers = []
    with tempfile.TemporaryDirectory() as folder:
        panel.to_csv(Path(folder, "panel.csv"), index=False)
        for threads, blas in [(1, CORES), (CORES, 1)]:
            command = ["Rscript", "-e", SCRIPT.format(threads=threads)]
            env = os.environ | {"OPENBLAS_NUM_THREADS": str(blas)}
            subprocess.run(command, cwd=folder, env=env, check=True)
            answers.append(np.fromfile(Path(folder, "answer")))
    best = min(answers, key=lambda answer: answer[0])
    return best[0], best[1:]
