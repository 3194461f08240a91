"""Running chains: their starts, their devices, what they keep and when they stop."""
