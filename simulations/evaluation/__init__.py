"""Scoring every method on the same held-out people."""
