"""Hold-out, metrics, intervals and the verdict."""
