"""The steps of each protocol, with what they disclose, and the wire format that carries them."""
