"""Comparisons over a grid of conditions. ``simulations.sweeps.running.sweep`` runs one."""
