"""Run a JAX function step by step in NumPy, for work that is too short to repay compiling.

The function is traced as for `jax.jit`, so each formula is written once. Where SciPy has one of
our special functions, `with_numpy` names it, and its many steps become one.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Primitive
from jax.interpreters import ad, batching, mlir

from gmcjax.numerics.compiling import collector_paused
from gmcjax.numerics.primitives import Operation, in_numpy, to_numpy

Function = TypeVar("Function", bound=Callable[..., Any])

# JAX keys its caches on this, so that a trace made for NumPy never reaches the compiler.
interpreting = jax.make_user_context(default_value=False)
_INLINED = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` for NumPy arrays, in float64. It is traced once for each set of shapes.

    Threads may share it. Its results may be views of its arguments, or of one another.
    """
    traces: dict[object, tuple[_Program, Any]] = {}
    lock = threading.Lock()

    def call(*arguments: object) -> object:
        leaves, structure = jax.tree.flatten(arguments)
        leaves = [np.asarray(x) for x in leaves]
        key = structure, *((x.shape, x.dtype) for x in leaves)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            with lock:
                if key not in traces:
                    traces[key] = _trace(function, jax.tree.unflatten(structure, leaves))
            program, results = traces[key]
            return jax.tree.unflatten(results, program(*leaves))

    return call


def with_numpy(quick: Operation, fields: Any = None) -> Callable[[Function], Function]:  # noqa: ANN401
    """Mark a function that works entry by entry as equal to `quick`, which takes NumPy arrays.

    `interpreted` then uses the function's own steps only where `quick` gives no finite number. A
    function of several results gives the named tuple that holds them as `fields`.
    """

    def decorate(function: Function) -> Function:
        count = len(fields._fields) if fields else 1

        def formula(*arguments: jax.Array) -> list[jax.Array]:
            shape = jnp.broadcast_shapes(*map(jnp.shape, arguments))
            return [jnp.broadcast_to(x, shape) for x in jax.tree.leaves(function(*arguments))]

        slow = interpreted(formula)

        def run(*arguments: np.ndarray) -> Sequence[np.ndarray]:
            found = quick(*arguments) if fields else [quick(*arguments)]
            sound = all(np.isfinite(x).all() for x in found)
            return found if sound else _mended(np.array(found), slow, arguments)

        @wraps(function)
        def either(*arguments: jax.Array) -> object:
            if not interpreting.value:
                return function(*arguments)
            found = _numpy_call.bind(*arguments, run=run, formula=formula, count=count)
            return fields(*found) if fields else found[0]

        return cast(Function, either)

    return decorate


def _mended(
    found: np.ndarray, slow: Operation, arguments: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Compute again the entries at which any result is not finite."""
    shape, flat = found.shape[1:], found.reshape(len(found), -1)
    bad = np.flatnonzero(~np.isfinite(flat).all(0))
    # Repeats fill them up to one of a few sizes, as each size is traced anew.
    bad = np.resize(bad, min(n for n in (256, 4096, flat.shape[1]) if n >= len(bad)))
    picked = (np.broadcast_to(x, shape).flat[bad] if x.ndim else x for x in arguments)
    flat[:, bad] = np.reshape(slow(*picked), (len(found), -1))
    return [*flat.reshape(found.shape)]


def _shapes(*arguments: jax.core.ShapedArray, count: int, **_: object) -> Sequence[object]:
    return count * [jax.core.ShapedArray(np.broadcast_shapes(*(x.shape for x in arguments)), float)]


def _by_formula(*arguments: jax.Array, formula: Operation, **_: object) -> list[jax.Array]:
    return formula(*arguments)


# Whatever JAX is asked to do with this step, such as to differentiate it, it does with the formula.
_numpy_call = Primitive("numpy_call")
_numpy_call.multiple_results = True
_numpy_call.def_abstract_eval(_shapes)
_numpy_call.def_impl(_by_formula)
mlir.register_lowering(_numpy_call, mlir.lower_fun(_by_formula, multiple_results=True))
ad.primitive_jvps[_numpy_call] = lambda arguments, changes, formula, **_: jax.jvp(
    formula, tuple(arguments), tuple(map(ad.instantiate_zeros, changes))
)
batching.primitive_batchers[_numpy_call] = lambda arguments, axes, formula, count, **_: (
    jax.vmap(formula, tuple(axes))(*arguments),
    [0] * count,
)


class _Step(NamedTuple):
    operation: Operation
    reads: list[int]
    writes: list[int]
    many: bool  # Whether it returns a sequence.
    frees: list[int]


class _Program:
    """A trace as a flat list of steps on numbered registers, less the steps that nothing needs."""

    def __init__(self, trace: ClosedJaxpr) -> None:
        self._start: list[Any] = [None] * len(trace.in_avals)
        self._steps: list[_Step] = []
        self._results = self._add(trace, range(len(self._start)))
        needed, kept = set(self._results), []
        for step in reversed(self._steps):
            if needed.intersection(step.writes):
                # An array that is freed at its last use is in the cache for the next result.
                kept.append(step._replace(frees=[*set(step.reads) - needed]))
                needed.update(step.reads)
        self._steps = kept[::-1]

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        registers = [*arguments, *self._start[len(arguments) :]]
        for operation, reads, writes, many, frees in self._steps:
            if many:
                found = operation(*[registers[i] for i in reads])
                for place, value in zip(writes, found, strict=True):
                    registers[place] = value
            else:
                registers[writes[0]] = operation(*[registers[i] for i in reads])
            for place in frees:
                registers[place] = None
        return [registers[i] for i in self._results]

    def _add(self, trace: ClosedJaxpr, arguments: Sequence[int]) -> list[int]:
        """Append a trace's steps, and return the registers of its results."""
        body = trace.jaxpr
        places = dict(zip(body.invars, arguments, strict=True))
        for name, constant in zip(body.constvars, trace.consts, strict=True):
            places[name] = self._register(to_numpy(constant))

        def place(x: Any) -> int:  # noqa: ANN401
            if isinstance(x, Literal):
                return self._register(np.asarray(x.val, cast(Any, x.aval).dtype))
            return places[x]

        for step in body.eqns:
            reads, name = [*map(place, step.invars)], step.primitive.name
            if name in _INLINED:
                writes = self._add(step.params[_INLINED[name]], reads)
            elif writes := [self._register(None) for _ in step.outvars]:
                many = step.primitive.multiple_results
                self._steps.append(_Step(_operation(step), reads, writes, many, []))
            places.update(zip(step.outvars, writes, strict=True))
        return [*map(place, body.outvars)]

    def _register(self, value: np.ndarray | None) -> int:
        self._start.append(value)
        return len(self._start) - 1


def _trace(function: Callable[..., Any], arguments: tuple) -> tuple[_Program, Any]:
    # Until it has freed one large array, glibc hands each freed intermediate back to the system,
    # and fetching the pages again takes longer than all the arithmetic.
    np.empty(2**24, np.uint8)
    with interpreting(True), collector_paused():
        trace, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return _Program(trace), jax.tree.structure(results)


def _operation(step: JaxprEqn) -> Operation:
    match step.primitive.name:
        case "numpy_call":
            return step.params["run"]
        case "cond":
            branches = [*map(_Program, step.params["branches"])]
            return lambda index, *arguments: branches[int(index)](*arguments)
        case "while":
            return _while(**step.params)
        case "scan":
            return _scan(step)
    return in_numpy(step)


def _while(
    cond_jaxpr: ClosedJaxpr, cond_nconsts: int, body_jaxpr: ClosedJaxpr, body_nconsts: int
) -> Operation:
    test, body = _Program(cond_jaxpr), _Program(body_jaxpr)

    def loop(*arguments: np.ndarray) -> list[np.ndarray]:
        goes_on, rest = partial(test, *arguments[:cond_nconsts]), arguments[cond_nconsts:]
        advance, state = partial(body, *rest[:body_nconsts]), [*rest[body_nconsts:]]
        while (live := goes_on(*state)[0]).any():
            new = advance(*state)
            if live.ndim:  # Under `vmap` each entry of the first axes has a loop of its own.
                new = [np.where(live.T, a.T, b.T).T for a, b in zip(new, state, strict=True)]
            state = new
        return state

    return loop


def _scan(step: JaxprEqn) -> Operation:
    trace = step.params["jaxpr"]
    body, turns = _Program(trace), range(step.params["length"])

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """Count the values without an axis for the turn. JAX's versions record this differently."""
        return sum(a.aval.ndim == b.ndim for a, b in zip(outer, inner, strict=True))

    whole, carried = (
        unstacked(step.invars, trace.in_avals),
        unstacked(step.outvars, trace.out_avals),
    )
    stacks: list[Any] = [x.aval for x in step.outvars[carried:]]

    def loop(*arguments: np.ndarray) -> list[np.ndarray]:
        constants, state = arguments[: whole - carried], [*arguments[whole - carried : whole]]
        results = [np.empty(stack.shape, stack.dtype) for stack in stacks]
        for turn in reversed(turns) if step.params["reverse"] else turns:
            found = body(*constants, *state, *(x[turn] for x in arguments[whole:]))
            state = found[:carried]
            for stack, value in zip(results, found[carried:], strict=True):
                stack[turn] = value
        return [*state, *results]

    return loop
