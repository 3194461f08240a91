"""Families of stated margins: each maps values to normal scores and back, in pure JAX."""
