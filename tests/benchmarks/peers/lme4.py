import subprocess
import tempfile
from pathlib import Path

import numpy as np

SCRIPT = """
suppressMessages(library(lme4))
d <- read.csv("arms.csv")
d$arm <- seq_len(nrow(d))
model <- cbind(clicks, impressions - clicks) ~ (1 | test) + (1 | arm)
times <- replicate(3, system.time(fit <<- glmer(model, d, binomial))[["elapsed"]])
writeBin(c(min(times), as.numeric(predict(fit))), "answer")
"""


def fit_arms(arms):
    """Return the time of the fit alone, and each arm's log odds."""
    with tempfile.TemporaryDirectory() as folder:
        arms[["test", "impressions", "clicks"]].to_csv(Path(folder, "arms.csv"), index=False)
        subprocess.run(["Rscript", "-e", SCRIPT], cwd=folder, check=True)
        answer = np.fromfile(Path(folder, "answer"))
    return answer[0], answer[1:]
