"""Every job beside the fastest peer: `wide.py [SECTION...] [--match REGEX]`. Linux only."""

import argparse
import ctypes
import importlib
import pkgutil
import re
import time
import warnings
from pathlib import Path

import jobs
from common import header, row
from threadpoolctl import threadpool_limits

LONG = 1.0  # Seconds past which one run is enough.
PATIENCE = 0.2  # Seconds spent on repeats of a short job.


def once(work):
    began = time.perf_counter()
    result = work()
    took = time.perf_counter() - began
    return result if isinstance(result, jobs.Timed) else jobs.Timed(took, result)


def best(work):
    """The quickest of several runs, the first of which may compile or import."""
    began = time.perf_counter()
    quickest = once(work)
    if time.perf_counter() - began < LONG:
        ends = time.perf_counter() + PATIENCE
        while time.perf_counter() < ends:
            quickest = min(quickest, once(work), key=lambda run: run.seconds)
    return quickest


def megabytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measured(work):
    """Our time and result, and how far the process's memory rose during a second run."""
    time.sleep(0.15)  # The last peer's BLAS threads spin for a while after their work.
    first = best(work)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = megabytes("VmRSS")
    second = once(work)
    peak = max(megabytes("VmHWM") - before, 0)
    return min(first.seconds, second.seconds), second.result, peak


def at_better_thread_count(work):
    shared = best(work)
    with threadpool_limits(1):
        return min(shared, best(work), key=lambda run: run.seconds)


def milliseconds(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds > 0.1 else f"{seconds * 1e3:.3g}"


def report(job):
    seconds, result, peak = measured(job.ours)
    rivals = job.peers or dict([job.baseline] if job.baseline else [])
    runs = {name: at_better_thread_count(work) for name, work in rivals.items()}
    remarks = {name: job.check(result, run.result) for name, run in runs.items() if job.check}
    against = ["", "", ""]
    if runs:
        name = min(runs, key=lambda name: runs[name].seconds)
        ratio = runs[name].seconds / seconds
        label = name if job.peers else f"baseline: {name}"
        remark = f" ({remarks[name]})" if remarks.get(name) else ""
        against = [
            label + remark,
            milliseconds(runs[name].seconds),
            f"{ratio:,.1f}×" if ratio >= 1 else f"{ratio:.2g}×",
        ]
    growth = ""
    if job.larger:
        longer, _, higher = measured(job.larger())
        growth = f"{longer / seconds:.1f}×, {higher:,.0f} MB"
    row(job.name, job.size, milliseconds(seconds), f"{peak:,.0f}", *against, growth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--match", default="", help="run the jobs whose name and size match")
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in asked.sections or [module.name for module in pkgutil.iter_modules(jobs.__path__)]:
        section = importlib.import_module(f"jobs.{name}")
        print(f"### {section.__doc__.splitlines()[0].rstrip('.')}\n")
        header("job", "size", "ms", "peak MB", "against", "its ms", "ratio", "at ten times")
        for job in section.jobs():
            if re.search(asked.match, f"{job.name} {job.size}"):
                report(job)
        print()


if __name__ == "__main__":
    main()
