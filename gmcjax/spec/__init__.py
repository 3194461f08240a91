"""Parse and check specs."""
