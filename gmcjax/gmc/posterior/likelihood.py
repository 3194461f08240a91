"""The posterior predictive density of rows, with their gaps integrated out."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, UInt32
from scipy.special import logsumexp

from gmcjax.gmc.gibbs.rows import Model
from gmcjax.gmc.model.encoding import Matrix
from gmcjax.gmc.model.state import Parameters
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.particles import Block, blocks_of, run_filter
from gmcjax.gmc.posterior.thinning import spread
from gmcjax.numerics.draws import GENERATOR, key_words
from gmcjax.numerics.programs import Program
from gmcjax.parallel import WorkerPool

WIDTH = 0.002  # Of the central 80% of a column: the narrowest cell over which a density is taken.


def log_predictive(
    posterior: Posterior,
    low: Matrix,
    high: Matrix,
    continuous: Sequence[bool],
    draws: int,
    seed: int,
) -> Float[np.ndarray, " row"]:
    """Return the log probability of each row's cells, over their widths where `continuous`."""
    columns, total = list(posterior.encoding.columns), np.zeros(len(low))
    for j, margin in posterior.encoding.margins.items():
        if margin.scale.levels:
            continue
        step, exact = margin.scale.step, low[:, j] == high[:, j]
        span = np.ptp(margin.quantiles(np.array([0.1, 0.9]))) or np.ptp(margin.values)
        width = step if margin.scale.whole else max(step, WIDTH * span)
        columns[j] = margin.thinned(width)
        total -= exact * np.log(width if continuous[j] else width / (step or 1))
        least, most = np.where(margin.goes_on, margin.scale[:2], margin.values[[0, -1]])
        total[(high[:, j] < least) | (low[:, j] > most)] = -np.inf
    encoding = replace(posterior.encoding, columns=tuple(columns))

    def under(job: tuple[int, int]) -> Float[np.ndarray, " row"]:
        (index, draw), found = job, np.empty(len(low))
        law, words = posterior.law_at(draw, adjust=True), key_words(seed, index)
        for _, rows, parameters in posterior.by_novelty(draw, low, high):
            cells, placed = encoding.cells(low[rows], high[rows], law), jax.device_put(parameters)
            blocks = blocks_of(cells, parameters)
            logs = [np.asarray(_log_mass(words, block, placed)[0]) for block in blocks]
            found[rows] = np.concatenate(logs)[: rows.sum()]
        return found

    with jax.enable_x64(False):
        each = WorkerPool().map(under, enumerate(spread(draws, posterior.shape, seed)))
    return total + logsumexp(each, 0) - np.log(draws)


@Program
def _log_mass(
    words: UInt32[Array, " 2"], block: Block, parameters: Parameters
) -> list[Float[Array, " row"]]:
    """The rows share their noise, so that no row's result depends on its place."""
    key = jax.random.wrap_key_data(words, impl=GENERATOR)
    with jax.default_matmul_precision("highest"):
        log_weight = run_filter(key, block, Model.of(parameters), streams=1).particles.log_weight
    return [jax.nn.logsumexp(log_weight, (0, 1)) - np.log(len(log_weight))]
