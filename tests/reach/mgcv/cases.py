"""The panels on which mgcv's answers are stored, and the command that stores them.

python -m tests.reach.mgcv.cases    # needs Rscript with mgcv
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_name("answers.json")
EVERY = 20

# Each is (seed, pages, spread of log page size, growth of the audience).
PANELS = {"growing": (1, 12, 0.5, 2.0), "skewed": (2, 30, 1.5, 0.5), "slow": (3, 20, 0.3, 0.02)}
TERMS = 'page + type + age + paid + s(fans, bs = "cr", k = 10), data = d, method = "GCV.Cp", ...'
CALLS = {
    "lognormal": f"gam(log1p(shown) ~ {TERMS})",
    "gaussian": f"gam(shown ~ {TERMS})",
    "poisson": f"gam(shown ~ {TERMS}, family = poisson, scale = -1)",
    "negative_binomial": f"gam(shown ~ {TERMS}, family = negbin(theta))",
}
# mgcv's search can stop at a local minimum, so its score is also searched from a grid.
# theta is the maximum likelihood value, given the fit at that theta.
SCRIPT = """
suppressMessages(library(mgcv))
d <- read.csv(file("stdin"))
for (name in c("page", "type", "age")) d[[name]] <- factor(d[[name]])
theta <- 5
fit_with <- function(...) {call}
gcv <- function(fit) nrow(d) * fit$deviance / (nrow(d) - sum(fit$edf))^2
for (round in 1:{rounds}) {{
  plain <- fit_with()
  score <- function(log_sp) fit_with(sp = exp(log_sp))$gcv.ubre
  if (round == 1) start <- seq(-20, 20, 2)[which.min(sapply(seq(-20, 20, 2), score))]
  best <- optimize(score, start + c(-2, 2), tol = 1e-3)
  sp <- if (best$objective < plain$gcv.ubre) exp(best$minimum) else plain$sp
  fit <- fit_with(sp = sp)
  loss <- function(t) -sum(dnbinom(d$shown, size = exp(t), mu = abs(fitted(fit)), log = TRUE))
  theta <- exp(optimize(loss, c(-5, 10), tol = 1e-9)$minimum)
}}
smoothing <- sp / fit$smooth[[1]]$S.scale / diff(range(d$fans))^3
r2 <- 1 - fit$deviance / fit$null.deviance
numbers <- c(gcv(fit), gcv(plain), sum(fit$edf), r2, smoothing, theta, fit$linear.predictors)
cat(as.character(packageVersion("mgcv")), sprintf("%.9g", numbers))
"""


def panel(name):
    """Draw a panel from RandomState, whose streams NumPy promises never to change."""
    seed, n_pages, spread, growth = PANELS[name]
    rng, n = np.random.RandomState(seed), 1500
    page, kind, age = rng.randint(n_pages, size=n), rng.randint(3, size=n), rng.randint(5, size=n)
    fans = np.round(
        rng.lognormal(8, spread, n_pages)[page] * (1 + growth * rng.randint(40, size=n) / 40)
    )
    paid = rng.rand(n)
    link = rng.normal(-3, 0.3, n_pages)[page] + np.log(fans) + 0.3 * np.sin(3 * np.log(fans))
    shown = rng.poisson(np.exp(link + 0.3 * kind - 0.4 * age + 0.5 * paid) * rng.gamma(6, 1 / 6, n))
    return pd.DataFrame(
        {"page": page, "type": kind, "age": age, "paid": paid, "fans": fans, "shown": shown}
    )


def ask_mgcv(frame, family):
    script = SCRIPT.format(call=CALLS[family], rounds=6 if family == "negative_binomial" else 1)
    output = subprocess.run(
        ["Rscript", "-e", script],
        input=frame.to_csv(index=False),
        capture_output=True,
        text=True,
        check=True,
    )
    version, *numbers = output.stdout.split()
    numbers = [float(number) for number in numbers]
    answer = dict(
        zip(["gcv", "plain_gcv", "edf", "r2", "smoothing", "theta"], numbers, strict=False)
    )
    return {"mgcv": version, "call": CALLS[family], **answer, "link": numbers[6::EVERY]}


if __name__ == "__main__":
    answers = {
        f"{name} {family}": ask_mgcv(panel(name), family) for name in PANELS for family in CALLS
    }
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    STORED.write_text(f"{{\n{lines}\n}}\n")
