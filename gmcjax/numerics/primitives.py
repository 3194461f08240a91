"""JAX's primitive operations, in NumPy. Any other, or any unusual form, is left to JAX."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax import dtypes, lax
from jax.extend.core import JaxprEqn
from scipy import special

Operation = Callable[..., Any]
FEW = 2048  # Entries, below which `np.where` is quicker than any way around it.

_SAME_NAME = (
    "abs add cbrt ceil cos cosh exp exp2 expm1 floor log log1p sign sin sinh sqrt square tan tanh"
)
_ENTRYWISE: dict[str, Operation] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "tanh")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    **{"add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"pow": np.power, "rem": np.fmod, "max": np.maximum, "min": np.minimum},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "is_finite": np.isfinite},
    **{"shift_left": np.left_shift, "shift_right_arithmetic": np.right_shift},
    **{"erf": special.erf, "erfc": special.erfc, "lgamma": special.gammaln},
    "logistic": special.expit,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "stop_gradient": lambda x: x,
    "optimization_barrier": lambda *values: values,
}
_REDUCTIONS: dict[str, np.ufunc] = {
    **{"reduce_sum": np.add, "reduce_max": np.maximum, "reduce_min": np.minimum},
    **{"reduce_and": np.bitwise_and, "reduce_or": np.bitwise_or},
}


def in_numpy(step: JaxprEqn) -> Operation:
    """Return the function of NumPy arrays that does one step of a trace. It changes no argument."""
    name, params = step.primitive.name, step.params
    result: Any = step.outvars[0].aval
    match name:
        case _ if any(_is_key(x.aval) for x in step.invars):
            return partial(_in_jax, step)
        case _ if name in _ENTRYWISE:
            return _ENTRYWISE[name]
        case "div" if result.dtype.kind == "f":
            return np.divide
        case "round" if params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
            return np.rint
        case "integer_pow":
            return lambda x: x ** params["y"]
        case "dot_general" if not params["dimension_numbers"][1][0]:
            return partial(np.tensordot, axes=params["dimension_numbers"][0])
        case "polynomial":
            return partial(_polynomial, result.shape)
        case "select_n":
            return _select
        case "convert_element_type":
            return partial(_converted, step)
        case "bitcast_convert_type" if step.invars[0].aval.shape == result.shape:  # type: ignore[attr-defined]
            return lambda x: x.view(result.dtype)
        case _ if name in _REDUCTIONS:
            return partial(_REDUCTIONS[name].reduce, axis=params["axes"])
    return _rearranging(name, params, result) or partial(_in_jax, step)


def _rearranging(name: str, params: dict[str, Any], result: Any) -> Operation | None:  # noqa: ANN401
    shape = result.shape
    match name:
        case "broadcast_in_dim":
            new = tuple(set(range(len(shape))).difference(params["broadcast_dimensions"]))
            index = tuple(None if axis in new else slice(None) for axis in range(len(shape)))
            return lambda x: np.broadcast_to(x[index], shape)
        case "squeeze" | "reshape" if name == "squeeze" or params["dimensions"] is None:
            return lambda x: x.reshape(shape)
        case "transpose":
            return lambda x: x.transpose(params["permutation"])
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            box = tuple(map(slice, params["start_indices"], params["limit_indices"], strides))
            return lambda x: x[box]
        case "dynamic_slice":
            return lambda x, *start: x[_box(x, start, shape)]
        case "dynamic_update_slice":
            return _updated
        case "concatenate":
            return lambda *parts: np.concatenate(parts, params["dimension"])
        case "stack":
            return lambda *parts: np.stack(parts, params["axis"])
        case "unstack":
            return lambda x: np.moveaxis(x, params["axis"], 0)
        case "split":
            return lambda x: np.split(x, np.cumsum(params["sizes"])[:-1], params["axis"])
        case "tile":
            return lambda x: np.tile(x, params["reps"])
        case "iota":
            return lambda: np.indices(shape, result.dtype)[params["dimension"]]
        case "pad" if all(min(ends) >= 0 and not gap for *ends, gap in params["padding_config"]):
            widths = [ends for *ends, _ in params["padding_config"]]
            return lambda x, fill: np.pad(x, widths, constant_values=fill)
    return None


def _in_jax(step: JaxprEqn, *arguments: np.ndarray) -> object:
    found = step.primitive.bind(*arguments, **step.params)
    return [*map(to_numpy, found)] if step.primitive.multiple_results else to_numpy(found)


def to_numpy(x: Any) -> Any:  # noqa: ANN401
    """Return a NumPy array, but leave a random key, which only JAX can hold, as it is."""
    return x if _is_key(x) else np.asarray(x)


def _is_key(x: object) -> bool:
    return dtypes.issubdtype(getattr(x, "dtype", float), dtypes.prng_key)


def _converted(step: JaxprEqn, x: np.ndarray) -> object:
    dtype = np.dtype(step.params["new_dtype"])
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not np.all((x >= limits.min) & (x < limits.max)):
            return _in_jax(step, x)  # JAX stops at the type's ends, where NumPy is undefined.
    return np.asarray(x, dtype)


def _polynomial(shape: tuple[int, ...], x: np.ndarray, *coefficients: np.ndarray) -> np.ndarray:
    total = np.full(shape, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total *= x
        total += coefficient
    return total


def _select(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    if not which.ndim:
        return cases[int(which)]
    if which.dtype != bool or len(cases) != 2:
        return np.stack(cases)[(which.astype(int), *np.indices(which.shape))]
    no, yes = cases
    if which.size < FEW or no.itemsize != 8:
        return np.where(which, yes, no)
    if (count := np.count_nonzero(which)) in (0, which.size):
        return yes if count else no
    # `np.where` branches on each entry, which takes four times as long as this sum of the bits.
    bits = yes.view(np.int64) - no.view(np.int64)
    bits *= which
    bits += no.view(np.int64)
    return bits.view(no.dtype)


def _box(x: np.ndarray, start: Sequence[np.ndarray], shape: Sequence[int]) -> tuple[slice, ...]:
    """Return the slices from `start` on, moved to lie within `x`."""
    axes = zip(start, shape, x.shape, strict=True)
    return tuple(slice(low := min(max(int(i), 0), top - n), low + n) for i, n, top in axes)


def _updated(x: np.ndarray, part: np.ndarray, *start: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[_box(x, start, part.shape)] = part
    return x
