import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.timing import CORES

SCRIPT = """
suppressMessages(library(mgcv))
d <- read.csv("panel.csv")
for (name in c("page", "type", "age")) d[[name]] <- factor(d[[name]])
model <- log1p(shown) ~ page + type + age + s(fans, bs = "cr", k = 10)
seconds <- system.time(fit <- bam(model, data = d, discrete = TRUE, nthreads = {threads}))[["elapsed"]]
writeBin(c(seconds, as.numeric(fitted(fit))), "answer")
"""


def fit_bin(panel):
    """Fit one bin with the better of one thread and all, leaving out the time to read the file."""
    answers = []
    with tempfile.TemporaryDirectory() as folder:
        panel.to_csv(Path(folder, "panel.csv"), index=False)
        for threads in {1, CORES}:
            subprocess.run(
                ["Rscript", "-e", SCRIPT.format(threads=threads)], cwd=folder, check=True
            )
            answers.append(np.fromfile(Path(folder, "answer")))
    best = min(answers, key=lambda answer: answer[0])
    return best[0], best[1:]
