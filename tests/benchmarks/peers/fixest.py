import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.timing import CORES

SCRIPT = """
suppressMessages(library(fixest))
setFixest_nthreads({cores})
d <- read.csv("rows.csv")
seconds <- system.time(fit <- summary(feglm(
  I(y / n) ~ {content} | {controls}, d, binomial, weights = ~n, cluster = ~{cluster}, notes = FALSE
)))[["elapsed"]]
writeBin(c(seconds, as.numeric(coef(fit))), "answer")
"""


def pooled_logit(rows, content, controls, cluster):
    """Fit y out of n, with fixed effects and clustered errors. FIXEST_RSCRIPT may name another R."""
    terms = {"content": " + ".join(content), "controls": " + ".join(controls), "cluster": cluster}
    with tempfile.TemporaryDirectory() as folder:
        columns = ["y", "n", *content, *controls]
        rows.loc[rows["n"] > 0, columns].to_csv(Path(folder, "rows.csv"), index=False)
        command = os.environ.get("FIXEST_RSCRIPT", "Rscript")
        script = SCRIPT.format(cores=CORES, **terms)
        subprocess.run([command, "-e", script], cwd=folder, check=True)
        answer = np.fromfile(Path(folder, "answer"))
    return answer[0], answer[1:]
