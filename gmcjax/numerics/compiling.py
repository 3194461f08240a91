"""`jax.jit` for programs of many small steps, where compiling can cost more than running."""

from collections.abc import Callable
from typing import Any

import jax


def quick_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Return `jax.jit(function)`, with compiler options that apply to it alone."""
    # The older CPU emitters compile in half the time and run as fast. JAX 0.11 removed them.
    older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return jax.jit(function, compiler_options=older, **options)
