"""A quick start and end. On a small file, imports take most of a command's time."""

import atexit
import gc
import sys
from importlib import import_module
from types import ModuleType


def imported(name: str) -> ModuleType:
    """Import a command's module, with the libraries that every command needs."""
    if name in sys.modules:
        return sys.modules[name]
    # What imports make lives to the end, so the collector would search it again and again in vain.
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
