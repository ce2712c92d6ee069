"""Gradient-boosted trees: the lead's own, and those that go on from them on the hidden join."""
