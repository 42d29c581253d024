"""One EM step of a mixture of regressions against flexmix's, on simulated data. Needs Rscript."""

import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from emstep import FitWarning, Mixture, Regression

ROWS, K, TRIALS = 50_000, 3, 20
TERMS = "a + b + c + d"
CASES = [("gaussian", None), ("poisson", None), ("binomial", None), ("gaussian", "a + b")]

# The difference between a long run and a short one leaves out the cost of setting up.
FLEXMIX = """
suppressMessages(library(flexmix))
given <- commandArgs(TRUE)
data <- read.csv(given[1])
gate <- if (given[4] == "") FLXPconstant() else FLXPmultinom(as.formula(paste("~", given[4])))
run <- function(steps) {
  control <- list(iter.max = steps, tolerance = 1e-300, minprior = 0)
  seconds <- system.time(fit <<- flexmix(as.formula(given[2]), data, cluster = data$truth + 1,
    model = FLXMRglm(family = given[3]), concomitant = gate, control = control))[["elapsed"]]
  c(seconds, fit@iter)
}
invisible(run(1))
extra <- -run(2) + run(32)
cat(extra[1] / extra[2], sprintf("%.6f", fit@logLik))
"""


def simulate(family: str) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 4))
    odds = softmax(x[:, :2] @ rng.normal(0, 0.5, (2, K)), 1)
    truth = (odds.cumsum(1)[:, :-1] < rng.random((ROWS, 1))).sum(1)
    coefficients = np.column_stack([1.2 * np.arange(K) - 0.5, rng.normal(0, 0.4, (K, 4))])
    line = coefficients[truth, 0] + np.vecdot(x, coefficients[truth, 1:])
    y = {
        "gaussian": rng.normal(line, 0.4),
        "poisson": rng.poisson(np.exp(line)),
        "binomial": rng.binomial(TRIALS, expit(line)),
    }
    return pd.DataFrame(x, columns=list("abcd")).assign(y=y[family], truth=truth), coefficients


def flexmix(data: pd.DataFrame, family: str, membership: str | None) -> list[float]:
    """Return the seconds of a step, and the log-likelihood reached from the true partition."""
    response = f"cbind(y, {TRIALS} - y)" if family == "binomial" else "y"
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(table := Path(folder, "data.csv"), index=False)
        (script := Path(folder, "fit.R")).write_text(FLEXMIX)
        command = ["Rscript", script, table, f"{response} ~ {TERMS}", family, membership or ""]
        return list(map(float, subprocess.check_output(command, text=True).split()))


def emstep(
    data: pd.DataFrame, family: str, membership: str | None, coefficients: np.ndarray
) -> list[float]:
    regression = Regression(f"y ~ {TERMS}", family, TRIALS if family == "binomial" else None)
    start = {"regression.coefficient": coefficients}

    def seconds(steps: int) -> float:
        model = Mixture(K, regression, membership=membership, start=start)
        model.set_params(accelerate=False, tol=0, max_iter=steps)
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            model.fit(data)
        return time.perf_counter() - began

    long, short = (min(seconds(steps) for _ in range(4)) for steps in (52, 2))
    best = Mixture(K, regression, membership=membership).fit(data)
    return [(long - short) / 50, best.log_likelihood_]


def main() -> None:
    print(f"{ROWS:,} rows, 4 covariates, {K} components; milliseconds an EM step.\n")
    print("| family | membership | emstep | flexmix | ratio | log-likelihood above flexmix's |")
    print("|---|---|---|---|---|---|")
    for family, membership in CASES:
        data, coefficients = simulate(family)
        ours, best = emstep(data, family, membership, coefficients)
        theirs, reached = flexmix(data, family, membership)
        if not -2e-3 < best - reached < 0.5:
            raise SystemExit(f"The {family} fits disagree: {best} against {reached}.")
        print(
            f"| {family} | {membership or ''} | {1e3 * ours:.2f} | {1e3 * theirs:.0f} "
            f"| {theirs / ours:.0f}× | {best - reached:.3f} |"
        )


if __name__ == "__main__":
    main()
