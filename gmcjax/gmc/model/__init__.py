"""The model: its parameters, priors, margins and density."""
