"""Learning without linkage: blocks, label proportions and Rademacher observations."""
