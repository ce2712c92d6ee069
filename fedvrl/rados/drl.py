"""Distributed Rado Learn (Patrini, Nock, Hardy and Caetano 2016)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedvrl.arrays import Bools, Floats

GAMMAS = (0.01, 1.0, 100.0)


@dataclass(frozen=True)
class RadoMoments:
    """All that DRL needs of ``count`` block rados, the columns of B: B B' and B 1."""

    count: int
    gram: Floats
    total: Floats

    @classmethod
    def of(cls, rados: Floats) -> "RadoMoments":
        """From rados of shape (count, columns)."""
        return cls(len(rados), rados.T @ rados, rados.sum(axis=0))


def drl(
    moments: RadoMoments, shared: Bools, gamma: float | Literal["auto"] = "auto"
) -> tuple[Floats, float]:
    """theta = (B B' + n Gamma)^-1 B 1, and the gamma used.

    Gamma is diagonal: 1 on the ``shared`` columns and gamma elsewhere. The paper chooses gamma
    among ``GAMMAS`` by cross-validation on examples, which no role has here; "auto" uses
    generalised cross-validation on the rados.
    """
    fits = []
    for tried in GAMMAS if gamma == "auto" else (gamma,):
        penalty = moments.count * np.diag(np.where(shared, 1.0, tried))
        inverse = np.linalg.pinv(moments.gram + penalty, rcond=1e-15, hermitian=True)
        theta = inverse @ moments.total
        residual = moments.count + float(theta @ (moments.gram @ theta - 2 * moments.total))
        freedom = moments.count - float(np.sum(inverse * moments.gram))
        fits.append((max(residual, 0.0) / max(freedom, 1e-9) ** 2, theta, tried))
    _, theta, chosen = min(fits, key=lambda fit: fit[0])
    return theta, float(chosen)
