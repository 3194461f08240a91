"""The netCDF format of saved fits."""

import errno
import io
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gmcjax.atomic import PathLike, replacing
from gmcjax.errors import GmcjaxError

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr
    from _typeshed import ReadableBuffer, WriteableBuffer

FORMAT_VERSION = 2


class Saved(NamedTuple):
    """The content of a saved fit: its method, what JSON can hold, and groups of arrays."""

    method: str
    settings: dict[str, Any]
    groups: Mapping[str, "xr.Dataset"]


class _DeferringFile(io.FileIO):
    """A new file that holds back the error of a failed write until it is closed.

    HDF5 crashes the process once a write has failed, or if it cannot read back what it wrote. So
    what the disk refuses is kept in memory, by its position, for HDF5 to finish with. Building the
    whole file in memory would be simpler, but would double the memory that a large fit needs.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._failure: OSError | None = None
        self._refused: list[tuple[int, bytes]] = []

    def check_room(self, size: int) -> None:
        """Fail now if `size` bytes will not fit, rather than hold a large file in memory."""
        if size and hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(self.fileno(), 0, size)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
            self.truncate(0)

    def write(self, data: "ReadableBuffer") -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self._failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error.with_traceback(None)  # Its frame points into HDF5's memory.
        if rest:
            self._refused.append((self.tell(), bytes(rest)))
            self.seek(len(rest), os.SEEK_CUR)
        return len(whole)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for at, data in self._refused:
            if (low := max(at, start)) < (high := min(at + len(data), start + len(view))):
                view[low - start : high - start] = data[low - at : high - at]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return 0

    def __exit__(self, *error: object) -> None:
        self.close()
        self._refused.clear()
        if self._failure:
            raise self._failure


def as_dataset(arrays: Mapping[str, "np.ndarray"]) -> "xr.Dataset":
    """Return a group for arrays that share no axes."""
    import xarray as xr

    return xr.Dataset({k: ([f"{k}_{i}" for i in range(x.ndim)], x) for k, x in arrays.items()})


def as_arrays(group: "xr.Dataset") -> dict[str, "np.ndarray"]:
    return {str(name): array.to_numpy() for name, array in group.items()}


def write_fit(path: PathLike, saved: Saved) -> None:
    import xarray as xr

    tree = xr.DataTree.from_dict(saved.groups)
    tree.attrs = {
        "gmcjax_format": FORMAT_VERSION,
        "gmcjax_method": saved.method,
        "gmcjax_settings": json.dumps(saved.settings),
    }
    arrays = [array for group in saved.groups.values() for array in group.values()]
    with (
        replacing(path) as scratch,
        _DeferringFile(scratch) as file,
        # Ctrl-C raises in the main thread only, so in another it cannot fail one of HDF5's writes.
        ThreadPoolExecutor(1) as thread,
    ):
        file.check_room(sum(array.nbytes for array in arrays if array.dtype.kind in "biuf"))
        thread.submit(tree.to_netcdf, file, engine="h5netcdf").result()


def read_fit(path: PathLike) -> Saved:
    import xarray as xr

    remedy = "Give the path of a file that fit.save() wrote."
    try:
        with xr.open_datatree(Path(path).expanduser().resolve(), engine="h5netcdf") as tree:
            tree.load()
    except (OSError, ValueError) as error:
        raise GmcjaxError(f"Cannot read {path} as a saved fit: {error}. {remedy}") from error
    if "gmcjax_format" not in tree.attrs:
        raise GmcjaxError(f"{path} is a netCDF file, but not a saved fit. {remedy}")
    if (version := tree.attrs["gmcjax_format"]) > FORMAT_VERSION:
        raise GmcjaxError(
            f"{path} has format {version}, and this gmcjax reads up to {FORMAT_VERSION}. "
            "Upgrade gmcjax."
        )
    groups = {name: node.to_dataset() for name, node in tree.children.items()}
    return Saved(tree.attrs["gmcjax_method"], json.loads(tree.attrs["gmcjax_settings"]), groups)
