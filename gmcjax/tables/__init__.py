"""DataFrames to arrays and back."""
