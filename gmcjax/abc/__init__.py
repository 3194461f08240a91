"""Approximate Bayesian computation: posteriors of models that can only be simulated."""

from gmcjax.abc.accepting import rejection
from gmcjax.abc.chains import mcmc
from gmcjax.abc.generations import smc
from gmcjax.abc.result import ABCResult
from gmcjax.abc.summaries import rank_correlations

__all__ = ["ABCResult", "mcmc", "rank_correlations", "rejection", "smc"]
