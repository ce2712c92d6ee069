"""Gradient-boosted trees: the lead's own, and those that go on from them on the hidden join."""

from fedvrl.learning.trees.local import LocalTrees, local_trees

__all__ = ["LocalTrees", "local_trees"]
