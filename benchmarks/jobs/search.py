"""The default fit, and the choice of k and of the covariance structure.

scikit-learn runs at its defaults, and in "careful" rows with `n_init=10, tol=1e-7`. mclust runs at
its defaults. The spacing is about the distance between means, in standard deviations.
"""

import json
import shutil
import subprocess
import tempfile
from functools import cache, partial

import numpy as np
from common import clusters
from sklearn import mixture
from stepmix.stepmix import StepMix

import emstep
from jobs import Job, Timed

APART, OVERLAPPING = 12, 3
SIZES = range(1, 10)
CAREFUL = {"n_init": 10, "tol": 1e-7}
MCLUST = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE); set.seed(0)
x <- matrix(readBin(a[1], "double", 1e8), ncol = as.integer(a[2]), byrow = TRUE)
sizes <- as.integer(a[3]):as.integer(a[4]); models <- if (a[5] != "auto") a[5]
began <- Sys.time(); fit <- Mclust(x, sizes, models, verbose = FALSE)
cat(sprintf("[%f, %f]", as.numeric(Sys.time() - began, units = "secs"), -fit$bic))
"""


def ours(data, k, covariance):
    return emstep.GaussianMixture(k, covariance_type=covariance).fit(data)


def scikit(data, sizes, covariance, **options):
    """Scoring is the user's way to choose, and so is timed only where there is a choice."""
    make = partial(mixture.GaussianMixture, covariance_type=covariance, random_state=0, **options)
    models = [make(k).fit(data) for k in sizes]
    return min(models, key=lambda model: model.bic(data)) if len(sizes) > 1 else models[0]


def mclust(data, sizes, covariance):
    code = {"full": "VVV" if data.shape[1] > 1 else "V", "diag": "VVI"}.get(covariance, "auto")
    with tempfile.NamedTemporaryFile() as file:
        data.tofile(file.name)
        arguments = map(str, (file.name, data.shape[1], sizes[0], sizes[-1], code))
        return Timed(*json.loads(subprocess.check_output(["Rscript", "-e", MCLUST, *arguments])))


def is_spurious(model, data):
    """Take no steps from scikit-learn's answer, to hear whether it is collapsed or spurious."""
    start = {"weights_init": model.weights_, "means_init": model.means_}
    start |= {"precisions_init": model.precisions_, "covariance_type": model.covariance_type}
    again = emstep.GaussianMixture(len(model.means_), max_iter=0, **start).fit(data)
    return again.status_ == "degenerate"


def no_worse(data, own, theirs):
    """Compare by BIC, and give the lead in units of log-likelihood."""
    is_model = not isinstance(theirs, float)
    lead = ((theirs.bic(data) if is_model else theirs) - own.bic_) / 2
    if lead < -0.01 and is_model and is_spurious(theirs, data):
        return "its fit is spurious"
    return remark(lead)


def remark(lead):
    assert lead > -0.01, lead
    return f"{lead:,.1f} short" if lead > 0.05 else "same answer"


def job(name, n, d, k, spacing, covariance="full", *, sizes=None, peer="scikit-learn", grow=False):
    data, sizes = clusters(n, d, k, spacing, seed=1)[0], sizes or [k]
    peers = {
        "scikit-learn": partial(scikit, data, sizes, covariance),
        "scikit-learn, careful": partial(scikit, data, sizes, covariance, **CAREFUL),
        "mclust": cache(partial(mclust, data, sizes, covariance)),  # R has only one thread.
    }

    def larger():
        return partial(ours, clusters(10 * n, d, k, spacing, seed=1)[0], sizes, covariance)

    size = f"{n:,} × {d}, k = {k}, spacing {spacing}" + ", diag" * (covariance == "diag")
    fit, check = partial(ours, data, sizes, covariance), partial(no_worse, data)
    return Job(name, size, fit, {peer: peers[peer]}, check=check, larger=larger if grow else None)


def without_steps(n, d, k, covariance="full"):
    """The least that a fit can take: its checks, one start and one pass."""
    data = clusters(n, d, k, 30, seed=1)[0]
    model = emstep.GaussianMixture(k, covariance_type=covariance, n_init=1, max_iter=0)
    whole = "scikit-learn's default fit", partial(scikit, data, [k], covariance)
    size = f"{n:,} × {d}, k = {k}" + ", diag" * (covariance == "diag")
    return Job("one start, no steps", size, partial(model.fit, data), baseline=whole)


def with_empty_cells(n, d, k):
    """A tenth of the cells are empty, so that most rows have a pattern of their own."""
    data = clusters(n, d, k, APART, seed=1)[0]
    data[np.random.default_rng(0).random(data.shape) < 0.1] = np.nan
    options = {"measurement": "gaussian_diag_nan", "progress_bar": 0, "random_state": 0}

    def check(own, theirs):
        return remark(own.log_likelihood_ - theirs.score(data) * n)

    size, peer = f"{n:,} × {d}, k = {k}", partial(StepMix(k, **options).fit, data)
    name = "default fit, empty cells"
    yield Job(name, f"{size}, diag", partial(ours, data, k, "diag"), {"StepMix": peer}, check=check)
    complete = "no empty cells", partial(ours, clusters(n, d, k, APART, seed=1)[0], k, "full")
    yield Job(name, size, partial(ours, data, k, "full"), baseline=complete)


def jobs():
    fit, choose = partial(job, "default fit"), partial(job, "choose k from 1 to 9", sizes=SIZES)
    careful = "scikit-learn, careful"
    for shape in (100, 2, 3), (10_000, 3, 6):
        for spacing in APART, OVERLAPPING:
            yield fit(*shape, spacing)
            yield fit(*shape, spacing, peer=careful)
    yield fit(100, 2, 3, 30)
    yield without_steps(100, 2, 3)
    yield without_steps(500, 100, 3, "diag")
    yield fit(500, 4, 3, OVERLAPPING, peer=careful)
    yield fit(3000, 10, 4, OVERLAPPING, peer=careful)
    yield fit(1_000_000, 1, 3, OVERLAPPING)
    yield fit(1_000_000, 3, 4, APART, grow=True)
    yield fit(1_000_000, 2, 5, OVERLAPPING)
    yield fit(1_000_000, 8, 6, OVERLAPPING)
    yield fit(5000, 10, 6, APART)
    yield fit(2000, 64, 10, 16, "diag")
    yield fit(500, 100, 3, 20, "diag")
    yield fit(10_000, 300, 3, 20)
    yield fit(10_000, 300, 8, 20, "diag")
    yield fit(20_000, 10, 500, 20, "diag")
    yield from with_empty_cells(10_000, 20, 4)
    yield choose(100, 2, 3, APART)
    yield choose(100, 2, 3, APART, peer=careful)
    yield choose(10_000, 4, 4, APART, grow=True)
    yield choose(10_000, 4, 4, OVERLAPPING)
    yield job("choose k from 1 to 4", 1_000_000, 2, 3, APART, sizes=range(1, 5))
    if shutil.which("Rscript"):
        yield fit(10_000, 3, 6, OVERLAPPING, peer="mclust")
        both = partial(job, "choose k and structure", covariance="auto", peer="mclust")
        yield both(100, 2, 3, APART, sizes=SIZES)
        yield both(300, 3, 3, 6, sizes=SIZES)
        yield both(10_000, 3, 3, APART, sizes=range(1, 5))
