"""From identifiers to keyed encodings to links."""
