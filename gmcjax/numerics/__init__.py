"""Pure JAX mathematics that several methods share."""
