"""Typed, versioned payloads between the roles."""
