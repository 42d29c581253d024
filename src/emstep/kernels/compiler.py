"""The one way in which a leaf is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit, types
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# One compiled version serves users' arrays of any memory order, read-only ones included.
ROWS = types.Array(types.float64, 2, "A", readonly=True)
VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]


def leaf(*arguments: Any, reorder: bool = False) -> Callable[[Function], Function]:
    """Compile a function, for `arguments` types if given. With `reorder`, sums may vectorise.

    NaN and infinity keep their meaning: a log density of minus infinity is ordinary in EM.
    """
    signature = [arguments] if arguments else None
    fastmath = {"contract", "reassoc", "nsz"} if reorder else {"contract"}
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, njit(signature, cache=True, **options)(function))
        except RuntimeError:  # Numba found no folder that it may write its cache to.
            return cast(Function, njit(signature, **options)(function))

    return decorate


def inner(function: Function) -> Function:
    """Compile a function as a part of the leaves that call it. It may make no array of its own,
    which spares it Numba's counting of references. Its sums may vectorise.
    """
    options = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **options)(function))
