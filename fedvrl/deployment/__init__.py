"""What real nodes share: keys, the network protocol, and the defaults that ``--help`` shows."""

DEFAULT_METHODS = "local,linked"
DEFAULT_PORT = 9443
DEFAULT_TIMEOUT = 60.0
"""Seconds of silence after which a role counts as missing. A busy role still sends heartbeats."""
DEFAULT_WAIT = 3600.0
"""Seconds that a role waits for the others to start."""
