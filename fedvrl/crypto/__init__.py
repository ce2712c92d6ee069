"""Randomness, identities, masks, the curve, packed Paillier and secret sharing."""
