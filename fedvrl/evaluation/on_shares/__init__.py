"""The held-out evaluation as a circuit, which opens only noisy figures about groups."""
