"""What all samplers share: NUTS, results, diagnostics, pooling and the saved file."""
