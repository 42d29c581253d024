"""The one way in which a leaf is compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# One compiled version serves users' arrays of any memory order, read-only ones included.
ROWS = types.Array(types.float64, 2, "A", readonly=True)
VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # No C code calls a leaf.
_REORDERING = {"contract", "reassoc", "nsz"}


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache sets up the whole compiler first, which takes longer than all loads."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def leaf(*arguments: Any, reorder: bool = False) -> Callable[[Function], Function]:
    """Compile a function, for `arguments` types if given. With `reorder`, sums may vectorise.

    NaN and infinity keep their meaning: a log density of minus infinity is ordinary in EM. Other
    leaves can call only a leaf without `arguments`.
    """
    fastmath = _REORDERING if reorder else {"contract"}

    def compiled(function: Function) -> Any:
        dispatcher = njit(nogil=True, fastmath=fastmath, **_OPTIONS)(function)
        dispatcher._compilation_chain_init_hook = lambda: None  # It searches for plug-ins.
        with suppress(RuntimeError):  # Numba may find no folder that it can write to.
            dispatcher._cache = _Cache(function)
        if arguments:
            dispatcher.compile(arguments)
            dispatcher.disable_compile()
        return dispatcher

    def decorate(function: Function) -> Function:
        if not arguments:
            return cast(Function, compiled(function))
        # Given types, Numba would compile on import, for models that never call the leaf.
        on_demand = cache(partial(compiled, function))
        return cast(Function, wraps(function)(lambda *values: on_demand()(*values)))

    return decorate


def inner(function: Function) -> Function:
    """Compile a function as a part of the leaves that call it. It may make no array of its own,
    which spares it Numba's counting of references. Its sums may vectorise.

    Use it for sums that a leaf calls. A reordering leaf would be optimised again inside its caller,
    and round otherwise when read from the cache than when freshly compiled.
    """
    register = register_jitable(forceinline=True, _nrt=False, fastmath=_REORDERING, **_OPTIONS)
    return cast(Function, register(function))
