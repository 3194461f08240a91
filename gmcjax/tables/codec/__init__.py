"""From columns of known kinds to arrays, and back."""
