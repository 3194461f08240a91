"""Frugal causal models (Evans and Didelez): stated margins, tied by a copula."""
