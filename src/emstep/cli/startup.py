"""A quick start and end. On a small file, imports take most of a command's time."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


def imported(name: str) -> ModuleType:
    """Import a command's module, with the libraries that every command needs."""
    if name in sys.modules:
        return sys.modules[name]
    # What imports make lives to the end, so the collector would search it again and again in vain.
    gc.disable()
    try:
        with _put_off("scipy.stats"):  # scikit-learn imports it, for functions that we never call.
            import_module("emstep.estimators.common.base")
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


@contextmanager
def _put_off(name: str) -> Iterator[None]:
    """Let a bare `import name` pass. Any use of the module, now or later, imports it in full."""

    def attribute(key: str) -> Any:
        withdraw()
        return getattr(import_module(name), key)

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    stand_in = ModuleType(name)
    vars(stand_in)["__getattr__"] = attribute
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        withdraw()
