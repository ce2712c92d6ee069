"""Randomness, sealing, identities and packed Paillier."""
