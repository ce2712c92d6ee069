"""Scoring in production."""
