"""What wrong links did to a model, measured against the truth as in Nock et al. (2021)."""
