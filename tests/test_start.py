"""What a fresh process does before its first result."""

import platform
import subprocess
import sys

import pytest

FITS = """
import numpy as np
from numba.core import event
import emstep

rng = np.random.default_rng(0)
rows = rng.normal(size=(80, 4)) + 4 * (np.arange(80) // 40)[:, None]
with event.install_recorder("numba:compile") as compiled:
    for kind in emstep.GaussianMixture, emstep.HiddenMarkov, emstep.FactorAnalysis:
        print(kind(1 + (kind is not emstep.FactorAnalysis), n_init=1).fit(rows).log_likelihood_)
n_compiled = len(compiled.buffer)
"""

LATE_BLAS = """
import numpy as np
from threadpoolctl import threadpool_info
from emstep.executors.threads import Workers
from emstep.inference.local.lines import pivoted_qr

def threads():
    return [library["num_threads"] for library in threadpool_info()]

(before,) = threads()
with Workers():
    pivoted_qr(np.eye(2))
    assert set(threads()) == {1}
assert set(threads()) == {before}
"""

PAGE_FAULTS = """
import resource
import numpy as np
import emstep

rows = np.random.default_rng(0).normal(size=(700_000, 6))
start = {"means_init": rows[:5], "weights_init": [0.2] * 5, "precisions_init": [np.eye(6)] * 5}
for steps in 1, 8:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    emstep.GaussianMixture(5, max_iter=steps, n_jobs=1, **start).fit(rows)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def printed(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_second_process_loads_its_leaves_and_compiles_none(capsys):
    exec(FITS, {})
    assert printed(FITS + "assert not n_compiled") == capsys.readouterr().out


def test_a_blas_that_is_loaded_during_a_job_keeps_to_one_thread_until_it_ends():
    printed(LATE_BLAS)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is a habit of glibc's.")
def test_tiles_reuse_their_memory(monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # A Dask cluster leaves it set.
    assert int(printed(PAGE_FAULTS)) < 2000
