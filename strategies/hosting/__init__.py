"""Hosting the coordinator: Flower's SuperLink behind a port that serves only the fleet routes."""
