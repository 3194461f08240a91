"""What every sampler's result shares: a trace, a summary and a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float

from gmcjax.atomic import PathLike
from gmcjax.inference.diagnostics import Diagnosis, judge
from gmcjax.inference.storage import Saved, write_fit

if TYPE_CHECKING:
    import arviz as az
    import xarray as xr

Trace: TypeAlias = "az.InferenceData | xr.DataTree"  # In ArviZ 0.x and 1.x.


@dataclass(frozen=True)
class Draws:
    """One group of a trace as NumPy arrays, each with axes (chain, draw, *dims[name])."""

    values: Mapping[str, np.ndarray]
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def scalars(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """Return every scalar quantity under the label that ArviZ gives it."""
        flat = {}
        for name, array in self.values.items():
            dims, shape = self.dims.get(name, ()), array.shape[2:]
            axes = [self.coords.get(d, range(size)) for d, size in zip(dims, shape, strict=True)]
            columns = np.moveaxis(array.reshape(*array.shape[:2], -1), 2, 0)
            for index, column in zip(product(*axes), columns, strict=True):
                flat[f"{name}[{', '.join(map(str, index))}]" if index else name] = column
        return flat

    def to_dataset(self) -> "xr.Dataset":
        import xarray as xr

        data = xr.Dataset(
            {n: (("chain", "draw", *self.dims.get(n, ())), a) for n, a in self.values.items()}
        )
        return data.assign_coords(
            {d: list(self.coords.get(str(d), range(size))) for d, size in data.sizes.items()}
        )

    @classmethod
    def from_dataset(cls, data: "xr.Dataset") -> "Draws":
        return cls(
            {str(name): array.to_numpy() for name, array in data.items()},
            {str(name): tuple(map(str, array.dims[2:])) for name, array in data.items()},
            {str(name): array.to_numpy().tolist() for name, array in data.coords.items()},
        )


def to_trace(groups: Mapping[str, Draws], seed: int) -> Trace:
    import arviz as az
    import xarray as xr

    attrs = {"inference_library": "gmcjax", "seed": seed}
    data = {name: group.to_dataset().assign_attrs(attrs) for name, group in groups.items()}
    if az.__version__.startswith("0."):
        return az.InferenceData(**data)
    return xr.DataTree.from_dict(data)


def write_groups(
    path: PathLike, method: str, groups: Mapping[str, Draws], **settings: object
) -> None:
    """Save draws, with `settings` that JSON can hold, for `gmcjax.load` to hand to `method`."""
    datasets = {name: group.to_dataset() for name, group in groups.items()}
    write_fit(path, Saved(method, settings, datasets))


def read_groups(saved: Saved) -> dict[str, Draws]:
    return {name: Draws.from_dataset(data) for name, data in saved.groups.items()}


class Result:
    """The draws of one run. `groups["posterior"]` holds the quantities that are judged."""

    def __init__(self, groups: Mapping[str, Draws], seed: int) -> None:
        self.groups = groups
        self.seed = seed

    @cached_property
    def trace(self) -> Trace:
        """The draws in the installed ArviZ's own container."""
        return to_trace(self.groups, self.seed)

    def summary(
        self,
        *,
        var_names: str | list[str] | None = None,
        filter_vars: Literal["like", "regex"] | None = None,
        group: str | None = None,
        coords: Mapping[str, object] | None = None,
        kind: str | None = None,
        fmt: Literal["wide", "long", "xarray"] | None = None,
        round_to: int | str | None = None,
        skipna: bool | None = None,
        ci_prob: float | None = None,
        ci_kind: Literal["eti", "hdi"] | None = None,
        hdi_prob: float | None = None,
        stat_focus: Literal["mean", "median"] | None = None,
        stat_funcs: Mapping[str, Callable[[np.ndarray], float]] | None = None,
        extend: bool | None = None,
        circ_var_names: list[str] | None = None,
        labeller: object = None,
        index_origin: int | None = None,
        sample_dims: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Return `arviz.summary` of the trace. An option left at None has ArviZ's default.

        Args:
            var_names, filter_vars: The variables to show, and how to match their names.
            group, coords: The trace's group, and the labels to keep along its dimensions.
            kind: "stats", "diagnostics" or "all".
            fmt: "wide" gives a row for each quantity, and "long" a column.
            round_to: The digits to keep, or "none".
            skipna: Ignore draws that are NaN.
            ci_prob, ci_kind: The interval's probability and kind, in ArviZ 1.x.
            hdi_prob, stat_focus: The interval's probability and the centre, in ArviZ 0.x.
            stat_funcs, extend: Your own statistics, and whether to keep the usual ones, in 0.x.
            circ_var_names, labeller, index_origin: The angles, and how rows are named, in 0.x.
            sample_dims: The dimensions to summarise over, in 1.x.
        """
        stated = {k: v for k, v in locals().items() if k != "self" and v is not None}
        import arviz as az

        return az.summary(self.trace, **stated)

    def diagnose(self) -> Diagnosis:
        """Judge convergence. The answer has `.ok`, and prints as a verdict with a remedy."""
        return judge(self.groups["posterior"].scalars(), remedy="Run again with more draws.")

    def save(self, path: PathLike) -> None:
        """Write the draws to a netCDF file that `gmcjax.load` reads."""
        write_groups(path, "draws", self.groups, seed=self.seed)


def from_saved(saved: Saved) -> Result:
    return Result(read_groups(saved), saved.settings["seed"])
