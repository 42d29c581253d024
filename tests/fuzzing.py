"""Settings for property tests. `FUZZ=50 pytest ...` tries fifty times as many inputs."""

import os

from hypothesis import HealthCheck, settings


def seeded(examples):
    return settings(
        max_examples=examples * int(os.environ.get("FUZZ", 1)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
