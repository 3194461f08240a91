"""From cells to kinds: what each column is, and what is in doubt."""
