"""Sizes past which a file is refused before its table is built."""

from emstep.errors import DataError

LIMITS = {
    "bytes": 2_000_000_000,
    "columns": 20_000,
    "cells": 250_000_000,
    "cells in uneven lines": 50_000_000,
    "worksheet cells": 20_000_000,
}


def check_limit(what: str, count: int) -> None:
    if count > LIMITS[what]:
        raise DataError(f"The file holds more than the limit of {LIMITS[what]:,} {what}.")
