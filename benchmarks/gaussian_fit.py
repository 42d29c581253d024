"""A whole fit of 20 plain steps from one start, beside each peer at its better thread count."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import mlpack
import numpy as np
import torch
from common import clusters, conclude, header, row, timed
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import emstep

STEPS = 20
SHAPES = [
    (2**20, 1, 3, "full"),
    (2**19, 2, 5, "full"),
    (2**18, 8, 8, "full"),
    (2**17, 16, 16, "full"),
    (2**15, 64, 16, "full"),
    (50_000, 4, 3, "full"),
    (40_000, 40, 3, "full"),
    (300_000, 5, 6, "diag"),
    (60_000, 50, 10, "diag"),
]
MCLUST = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE)
n <- as.integer(a[2:5]); d <- n[2]; k <- n[3]
v <- matrix(readBin(a[1], "double", (n[1] + k) * d), ncol = d, byrow = TRUE); x <- v[-(1:k), ]
model <- if (d == 1) "V" else a[6]; unit <- array(diag(d), c(d, d, k))
variance <- list(modelName = model, d = d, G = k, sigmasq = rep(1, k), cholsigma = unit,
                 scale = rep(1, k), shape = matrix(1, d, k))
start <- list(pro = rep(1 / k, k), mean = drop(t(v[1:k, ])), variance = variance)
control <- emControl(itmax = n[4], tol = 0)
took <- system.time(fit <- do.call(paste0("em", model), list(x, start, control = control)))
cat(sprintf("[%f, %.6f]", took[3], fit$loglik))
"""


def sklearn_style(kind, options, data, means, covariance, steps):
    k, d = means.shape
    precisions = np.ones((k, d)) if covariance == "diag" else np.tile(np.eye(d), (k, 1, 1))
    start = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": precisions}
    model = kind(k, covariance_type=covariance, tol=0, max_iter=steps, **start, **options)
    seconds = timed(lambda: model.fit(data))[0]
    return seconds, model.score(data) * len(data)


ours = partial(sklearn_style, emstep.GaussianMixture, {"accelerate": False})
scikit = partial(
    sklearn_style, GaussianMixture, {"reg_covar": 0, "init_params": "random_from_data"}
)


def pomegranate(data, means, covariance, steps):
    k, d = means.shape
    unit = torch.ones(d).double() if covariance == "diag" else torch.eye(d).double()
    parts = [
        Normal(torch.tensor(mean), unit.clone(), covariance_type=covariance, check_data=False)
        for mean in means
    ]
    priors = torch.full((k,), 1 / k, dtype=torch.float64)
    model, rows = GeneralMixtureModel(parts, priors, check_data=False), torch.from_numpy(data)

    def fit():  # Its own loop would stop at the first step that gains nothing.
        for _ in range(steps):
            model.summarize(rows)
            model.from_summaries()

    with torch.inference_mode():
        return timed(fit)[0], float(model.log_probability(rows).sum())


def ml_pack(data, means, covariance, steps):
    """Its binding takes no start, so it begins at one k-means step and its answer differs."""
    options = {"max_iterations": steps + 1, "tolerance": 1e-300, "kmeans_max_iterations": 1}
    options |= {"diagonal_covariance": covariance == "diag", "no_force_positive": True}
    return timed(lambda: mlpack.gmm_train(len(means), data, seed=1, **options))[0], None


def mclust(data, means, covariance, steps):
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([means, data]).tofile(file.name)
        code = "VVI" if covariance == "diag" else "VVV"
        arguments = map(str, (file.name, *data.shape, len(means), steps, code))
        return json.loads(subprocess.check_output(["Rscript", "-e", MCLUST, *arguments]))


def at_best(peer, *problem):
    def run(threads, steps):
        torch.set_num_threads(threads)
        with threadpool_limits(threads):
            return peer(*problem, steps)

    counts = [1] if peer is mclust else [1, CORES]
    return run(min(counts, key=lambda threads: run(threads, 2)[0] if len(counts) > 1 else 0), STEPS)


def machine_limits():
    """Return the operations a second of a large matrix product, and the bytes of a plain read."""
    square, long = np.ones((2000, 2000)), np.ones(2**26)
    product, read = timed(lambda: square @ square, 5)[0], timed(lambda: long @ long, 5)[0]
    return 2 * len(square) ** 3 / product, long.nbytes / read


def shares_of_limits(n, d, k, covariance, seconds):
    """Count a multiply and an add for each feature and component, in each of the two products."""
    features = 1 + (2 * d if covariance == "diag" else d * (d + 3) // 2)
    rows = n * (STEPS + 1) / seconds
    return f"{4 * k * features * rows / RATE:.0%}", f"{8 * d * rows / BANDWIDTH:.0%}"


RATE, BANDWIDTH = machine_limits()
CORES = torch.get_num_threads()
PEERS = {"scikit-learn": scikit, "pomegranate": pomegranate, "mlpack": ml_pack}
if shutil.which("Rscript") and not subprocess.call(["Rscript", "-e", "x <- mclust::hc"]):
    PEERS["mclust"] = mclust

warnings.simplefilter("ignore")
print(f"Matrix products: {RATE / 1e9:.0f} GFLOP/s. Memory: {BANDWIDTH / 1e9:.0f} GB/s.\n")
names = "against the fastest", "of the product rate", "of the bandwidth"
header("rows, columns, k", "covariance", "emstep (s)", *PEERS, *names)
ratios = []
for n, d, k, covariance in [SHAPES[int(at)] for at in sys.argv[1:]] or SHAPES:
    data, means = clusters(n, d, k, spacing=4)
    problem = data, means + 0.3, covariance
    time.sleep(0.3)  # The peers' threads spin for a while after their work.
    seconds, value = min(ours(*problem, STEPS) for _ in range(3))
    others = [at_best(peer, *problem) for peer in PEERS.values()]
    for name, (_, theirs) in zip(PEERS, others, strict=True):
        assert theirs is None or abs(theirs / value - 1) < 1e-6, (name, theirs, value)
    ratios.append(min(took for took, _ in others) / seconds)
    times = [f"{took:.2f}" for took, _ in others]
    figures = f"{ratios[-1]:.1f}×", *shares_of_limits(n, d, k, covariance, seconds)
    row(f"{n:,}, {d}, {k}", covariance, f"{seconds:.3f}", *times, *figures)
conclude(ratios)
