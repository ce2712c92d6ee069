"""Arithmetic on secret shares."""
