import subprocess
import tempfile
from pathlib import Path

SCRIPT = """
suppressMessages(library(lme4))
d <- read.csv("log.csv")
seconds <- system.time(glmer(y ~ share + (1 | thread), d, binomial))[["elapsed"]]
cat(seconds)
"""


def seconds_to_fit(log):
    """Time a logit on the share so far, with a taste per thread. Counting the shares is left out."""
    y = 1 * (log["choice"] == log["choice"].iloc[0])
    threads = y.groupby(log["thread"])
    share = (threads.cumsum() - y) / threads.cumcount()
    with tempfile.TemporaryDirectory() as folder:
        log[["thread"]].assign(y=y, share=share).dropna().to_csv(Path(folder, "log.csv"))
        run = subprocess.run(["Rscript", "-e", SCRIPT], cwd=folder, capture_output=True, check=True)
    return float(run.stdout)
