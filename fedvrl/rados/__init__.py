"""Learning without linkage: blocks, label proportions and Rademacher observations."""

from fedvrl.rados.drl import rado_loss, rados, random_subsets
from fedvrl.rados.proportions import alternating_mean_map, laplacian_mean_map, mean_map

__all__ = [
    "alternating_mean_map",
    "laplacian_mean_map",
    "mean_map",
    "rado_loss",
    "rados",
    "random_subsets",
]
