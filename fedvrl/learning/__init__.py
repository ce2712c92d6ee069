"""From moments to a model."""
