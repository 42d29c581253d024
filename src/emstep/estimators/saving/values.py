"""Python values as JSON and back. What JSON lacks is an object with one key, such as "$tuple"."""

import inspect
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
import pandas as pd

import emstep
from emstep.families.base import Family

# The most that Arrow holds.
_DECIMALS = Context(prec=76, Emax=75, traps=[Inexact, InvalidOperation])

# For each exact type: its tag, the way to simpler values, and the way back. Every NaN comes back as
# the one object that pandas uses, since a name that holds NaN is equal only to itself.
_TAGGED: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: ("$float", repr, lambda text: np.nan if text == "nan" else float(text)),
    dict: ("$dict", lambda mapping: list(map(list, mapping.items())), dict),
    tuple: ("$tuple", list, tuple),
    set: ("$set", lambda items: sorted(items, key=repr), set),
    frozenset: ("$frozenset", lambda items: sorted(items, key=repr), frozenset),
    range: ("$range", lambda r: [r.start, r.stop, r.step], lambda ends: range(*ends)),
    bytes: ("$bytes", bytes.hex, bytes.fromhex),
    Decimal: ("$decimal", str, _DECIMALS.create_decimal),
    UUID: ("$uuid", str, UUID),
    date: ("$date", date.isoformat, date.fromisoformat),
    time: ("$time", time.isoformat, time.fromisoformat),
    datetime: ("$datetime", datetime.isoformat, datetime.fromisoformat),
    timedelta: (
        "$duration",
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda t: timedelta(*t),
    ),
    pd.Timestamp: ("$timestamp", pd.Timestamp.isoformat, pd.Timestamp),
    pd.Timedelta: ("$timedelta", str, pd.Timedelta),
    pd.Period: ("$period", lambda p: [p.ordinal, p.freqstr], lambda p: _period(*p)),
    pd.Interval: ("$interval", lambda i: [i.left, i.right, i.closed], lambda i: pd.Interval(*i)),
}
_READERS = {tag: read for tag, _, read in _TAGGED.values()}
_ITEMS_IN_RANGES = 1_000_000  # A range is a few bytes in the file, but any size as an array.


def encode(value: Any) -> Any:
    """Return lists, objects, text and finite numbers, or raise ValueError. Arrays become lists."""
    if isinstance(value, (np.datetime64, np.timedelta64)):
        value = pd.Index([value])[0]
    if isinstance(value, (np.ndarray, np.generic, pd.Index, pd.Series, pd.DataFrame)):
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and np.isfinite(array).all():
            return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype).tolist()
        value = array.tolist()
    if isinstance(value, msgspec.Struct):
        return encode(_fields(value))
    if isinstance(value, Family):
        return {"$family": encode(_call_of(value))}
    if isinstance(value, Mapping):
        value = dict(value)
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return list(map(encode, value))
    if kind not in _TAGGED:
        raise ValueError(f"{value!r:.60} is a {kind.__name__}, which is not a plain value")
    tag, simplify, _ = _TAGGED[kind]
    return {tag: encode(simplify(value))}


def decode(document: Any) -> Any:
    """Undo `encode`."""
    room = _ITEMS_IN_RANGES

    def decoded(value: Any) -> Any:
        nonlocal room
        if isinstance(value, list):
            return value if {list, dict}.isdisjoint(map(type, value)) else list(map(decoded, value))
        if not isinstance(value, dict):
            return value
        value = _untagged({key: decoded(item) for key, item in value.items()})
        if isinstance(value, range) and (room := room - len(value)) < 0:
            raise ValueError(f"its ranges hold more than {_ITEMS_IN_RANGES:,} numbers")
        return value

    return decoded(document)


def _untagged(items: dict[str, Any]) -> Any:
    if len(items) != 1 or not (tag := next(iter(items))).startswith("$"):
        return items
    if tag == "$family":
        return _family(**items[tag])
    if tag not in _READERS:
        raise ValueError(f"there is no kind of value called {tag!r:.60}")
    return _READERS[tag](items[tag])


def built_in(name: str, base: type) -> Any:
    """Return the class of this public name, or None. No other name is ever looked up."""
    found = getattr(emstep, name) if name in vars(emstep)["__all__"] else None
    return found if isinstance(found, type) and issubclass(found, base) else None


def require_built_in(kind: type, base: type) -> None:
    if built_in(kind.__name__, base) is not kind:
        raise ValueError(
            f"{kind.__name__} is not one of emstep's own classes, and loading it would mean "
            "running code that the file names. Use pickle, if only you will load it"
        )


def _fields(struct: msgspec.Struct) -> dict[str, Any]:
    config = struct.__struct_config__
    tag = {config.tag_field: config.tag} if config.tag_field else {}
    return tag | msgspec.structs.asdict(struct)


def _call_of(family: Family) -> dict[str, Any]:
    require_built_in(kind := type(family), Family)
    options = {key: getattr(family, key) for key in inspect.signature(kind).parameters}
    return {"type": kind.__name__} | options


def _family(type: str, **options: Any) -> Family:
    if not (kind := built_in(type, Family)):
        raise ValueError(f"there is no family called {type!r:.60}")
    if any(isinstance(option, Family) for option in options.values()):
        raise ValueError(f"an option of {type} is itself a family")
    family: Family = kind(**options)
    return family


def _period(ordinal: int, frequency: str) -> pd.Period:
    return pd.Period(ordinal=ordinal, freq=frequency)
