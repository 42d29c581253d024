"""From the text of options to values."""

import csv
import inspect
import json
import re
from pathlib import Path
from typing import Any

import emstep
from emstep.families.base import Family


def listed(text: str | None) -> list[str]:
    """Split at commas, but not inside double quotes. Spaces are tidied as in a file's header."""
    items = next(csv.reader([" ".join((text or "").split())], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def sizes(text: str) -> int | range:
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise ValueError(f"-k takes a number such as 3, or a range such as 1-9, not {text!r}.")
    return range(int(match[1]), int(match[2]) + 1) if match[2] else int(match[1])


def family(text: str, covariance: str | None) -> Family:
    """Read NAME[:COLUMNS][:OPTION=VALUE]... A regression has its formula for COLUMNS."""
    head, *settings = re.split(r":\s*(?=\w+=)", text)
    name, _, columns = head.partition(":")
    kind = _family_named(name)
    first, *known = inspect.signature(kind).parameters
    options = {"covariance": covariance} if covariance and "covariance" in known else {}
    for key, _, value in (setting.partition("=") for setting in settings):
        if key not in known:
            raise ValueError(f"{name} has no option {key!r}. It has {', '.join(known)}.")
        options[key] = value.strip() if key in ("name", "event") else _value(value.strip())
    try:
        made: Family = kind(listed(columns) if first == "columns" else columns, **options)
    except TypeError as error:
        raise ValueError(f"An option in {text!r} has a value of the wrong kind.") from error
    return made


def parameters(text: str, flag: str) -> dict[str, Any]:
    """Read JSON, or a file of it: parameters by name, the output of --json, or a saved model."""
    try:
        content = text if is_inline(text) else Path(text).expanduser().read_bytes()
        values = json.loads(content)
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{flag} is not JSON: {error}.") from error
    if not isinstance(values, dict) or not values:
        raise ValueError(f'{flag} needs parameters by name, such as {{"weights": [0.5, 0.5]}}.')
    if "format" in values:
        model = emstep.load(text)
        return dict(model._model.export(model._outcome.params))
    return dict(values["params"]) if isinstance(values.get("params"), dict) else values


def is_inline(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _family_named(name: str) -> Any:
    names = {own.lower(): own for own in dir(emstep)}
    if (key := re.sub(r"[-_\s]", "", name).lower()) in names and _is_family(names[key]):
        return getattr(emstep, names[key])
    known = ", ".join(key for key, own in names.items() if _is_family(own))
    raise ValueError(f"There is no family {name!r}. The families are {known}.")


def _is_family(name: str) -> bool:
    kind = getattr(emstep, name)
    return (
        inspect.isclass(kind) and issubclass(kind, emstep.Family) and not inspect.isabstract(kind)
    )


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
