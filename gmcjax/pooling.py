"""Combine analyses of several completed or synthetic tables into one result."""

from gmcjax.inference.pooling import JointTest, d1, pool

__all__ = ["JointTest", "d1", "pool"]
