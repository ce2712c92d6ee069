"""Measurements beside a reference. Tests import their generators and the relay."""
