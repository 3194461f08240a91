"""Imputations that are compatible with a regression model of an outcome."""
