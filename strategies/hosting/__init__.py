"""Hosting the coordinator: a Flower Grid behind one port, and what a sitting runs on it."""
