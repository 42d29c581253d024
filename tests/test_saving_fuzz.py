"""However a saved file is changed, it gives a sound model or one DataError."""

import json
import tempfile
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from fuzzing import seeded
from hypothesis import given, note
from hypothesis import strategies as st
from test_saving import CASES, SAVED, data_of, document

import emstep
from emstep import DataError

# A parameter of 1e100 may overflow on its way to a likelihood of 0.
pytestmark = pytest.mark.filterwarnings("ignore::emstep.FitWarning", "ignore:overflow")

NAMES = st.sampled_from(list(CASES))
NAN, INFINITY = {"$float": "nan"}, {"$float": "inf"}
LONG_RANGE = {"$range": [0, 10**8, 1]}
WRONG = [None, True, -1, 0, 3, 0.5, 10**12, 10**30, 1e100, 1e-100, NAN, INFINITY, "", "x", "g0"]
WRONG += [[], [0], [[1.0]], ["x"], {}, {"x": 1}, LONG_RANGE, {"$tuple": [[]]}]
WRONG += [{"$decimal": "1e999999999"}, {"$family": {"type": "Poisson"}}, "y ~ (x+g0+g2)**99999"]
DROP = object()


def scaled(value, factor):
    if isinstance(value, list):
        return [scaled(item, factor) for item in value]
    return value * factor if type(value) in (int, float) else value


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


CHANGES = {
    "drop": lambda _: DROP,
    "as text": json.dumps,
    "wrap": lambda value: [value],
    "nest deeply": lambda value: nested(value, 400),
    "unwrap": lambda value: value[0] if isinstance(value, list) and value else None,
    "lengthen": lambda value: value + value[-1:] if isinstance(value, list) else [value, value],
    "reverse": lambda value: value[::-1] if isinstance(value, (list, str)) else value,
    "negate": lambda value: scaled(value, -1),
    "stretch": lambda value: scaled(value, 1.01),
    "inflate": lambda value: scaled(value, 10**9),
    **{f"set to {wrong}": lambda _, wrong=wrong: wrong for wrong in WRONG},
}


def places(content, above=()):
    if isinstance(content, (dict, list)):
        for step in content if isinstance(content, dict) else range(min(len(content), 2)):
            yield (*above, step)
            yield from places(content[step], (*above, step))


@cache
def places_in(name):
    return list(places(document(name)))


def changed(content, place, change):
    *outer, last = place
    inner = content
    for step in outer:
        inner = inner[step]
    inner[last] = CHANGES[change](inner[last])
    if inner[last] is DROP:
        del inner[last]
    return content


def loaded(content):
    """Return the model, or None for a DataError that is short and names the file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        try:
            return emstep.load(path)
        except DataError as error:
            message = str(error)
    assert "model.json cannot be loaded" in message
    assert len(message) < 600
    return None


def assert_sound(model, name):
    for key, value in model.params_.items():
        assert not np.isnan(value).any(), key
        if key in ("weights", "initial", "transition") and name != "set-aside":
            np.testing.assert_allclose(value.sum(-1), 1, rtol=1e-6)
        if key.endswith("covariance") and value.ndim == 3:
            np.testing.assert_allclose(value, value.mT)
            np.linalg.cholesky(value)
    assert model.summary()
    data = data_of(name)
    try:
        scores = model.score_samples(data)
        chances = model.predict_proba(data) if hasattr(model, "predict_proba") else np.ones((1, 1))
    except ValueError as error:  # The data need not suit the changed model.
        if str(error).endswith("."):  # A sentence of ours, and not a complaint of NumPy's.
            return
        raise
    totals = np.asarray(chances).sum(1)
    assert not np.isnan(scores).any()
    np.testing.assert_allclose(totals[totals != 0], 1)  # A stray row has no component.


@seeded(250)
@given(NAMES, st.integers(0, 10**6), st.sampled_from(list(CHANGES)))
def test_an_edited_file_gives_a_sound_model_or_is_refused(name, at, change):
    note(place := places_in(name)[at % len(places_in(name))])
    if (model := loaded(changed(document(name), place, change))) is not None:
        assert_sound(model, name)


@seeded(100)
@given(NAMES, st.integers(0, 10**6), st.sampled_from(list(CHANGES)))
def test_with_its_checksum_no_change_passes(name, at, change):
    note(place := places_in(name)[at % len(places_in(name))])
    whole = json.loads((SAVED / f"{name}.json").read_bytes())
    content = changed(json.loads(json.dumps(whole)), place, change)
    assert content == whole or place == ("written_by",) or loaded(content) is None


@seeded(100)
@given(NAMES, st.floats(0, 1), st.sampled_from([0, 1, 9, 10**6]), st.binary(max_size=2))
def test_damaged_bytes_give_the_same_model_or_are_refused(name, share, length, scrap):
    content = (SAVED / f"{name}.json").read_bytes()
    at = int(share * len(content))
    if (model := loaded(content[:at] + scrap + content[at + length :])) is not None:
        np.testing.assert_equal(model.params_, loaded(content).params_)


@pytest.mark.parametrize("name", ["noise", "dawid-skene"])
def test_a_small_file_cannot_ask_for_much_memory(name):
    loaded(document(name))
    tracemalloc.start()
    try:
        for place in places_in(name):
            if isinstance(place[-1], str) and place[0] in ("options", "data", "fit"):
                for huge in 10**12, LONG_RANGE:
                    loaded(changed(document(name), place, f"set to {huge}"))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
