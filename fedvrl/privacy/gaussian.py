"""The Gaussian mechanism for a vector whose L2 sensitivity is 1.

diffprivlib calibrates and draws the noise. Its calibration subtracts nearly equal numbers when
epsilon is large or delta tiny, so every scale is checked here against the exact condition.
"""

import math
from bisect import bisect
from functools import lru_cache
from typing import Any

import numpy as np

from fedvrl.arrays import Floats

SENSITIVITY = 1.0
_LARGEST_EPSILON = 500.0  # exp(epsilon) must stay finite; a larger budget is left unspent
_STEPS_A_DEVIATION = 64


def exact_delta(epsilon: float, scale: float) -> float:
    """The least delta that noise of this standard deviation gives at sensitivity 1.

    Phi(1/2s - epsilon s) - exp(epsilon) Phi(-1/2s - epsilon s): Balle and Wang 2018, Theorem 8.
    """
    from scipy.special import log_ndtr

    first = log_ndtr(0.5 / scale - epsilon * scale)
    second = epsilon + log_ndtr(-0.5 / scale - epsilon * scale)
    return math.exp(first) * -math.expm1(min(second - first, 0.0))


@lru_cache
def noise_scale(epsilon: float, delta: float) -> float:
    """The standard deviation of the noise: 4.22 at epsilon = 1 and delta = 1e-6."""
    return math.sqrt(_mechanism(epsilon, delta, None).variance(0))


@lru_cache
def least_scale(epsilon: float, delta: float) -> float:
    """``noise_scale`` within 0.2%, for advice: diffprivlib takes most of a second to import."""
    epsilon, steps = min(epsilon, _LARGEST_EPSILON), range(-10_000, 100_000)
    at = bisect(steps, False, key=lambda step: exact_delta(epsilon, 1.001**step) <= delta)
    return 1.001 ** (steps.start + at)


def add_noise(exact: Floats, epsilon: float, delta: float, seed: int | None = None) -> Floats:
    """``exact`` with independent noise on each entry, from the operating system's generator.

    A ``seed`` makes the noise repeatable, and so worthless: it is for simulations. Results are
    rounded to a coarse power of two, so that their low bits say nothing about ``exact``.
    """
    mechanism = _mechanism(epsilon, delta, seed)
    noisy = np.array([mechanism.randomise(value) for value in exact.tolist()], dtype=np.float64)
    step = 2.0 ** math.floor(math.log2(noise_scale(epsilon, delta) / _STEPS_A_DEVIATION))
    rounded: Floats = np.rint(noisy / step) * step + 0.0  # adding zero removes the sign of -0.0
    return rounded


def gaussian_noise(count: int, seed: int | None = None) -> Floats:
    """Standard normal draws from the same sampler, for a caller that scales and rounds them."""
    mechanism = _mechanism(1.0, 1e-6, seed)
    draws = np.fromiter((mechanism.randomise(0.0) for _ in range(count)), np.float64, count)
    return draws / noise_scale(1.0, 1e-6)


def _mechanism(epsilon: float, delta: float, seed: int | None) -> Any:
    from diffprivlib.mechanisms import GaussianAnalytic

    epsilon = min(epsilon, _LARGEST_EPSILON)
    settings = {"epsilon": epsilon, "delta": delta}
    scale = math.sqrt(GaussianAnalytic(**settings, sensitivity=1.0).variance(0))
    margin = 1 + 1e-6
    while exact_delta(epsilon, scale * margin) > delta:
        margin *= 1.001
    return GaussianAnalytic(**settings, sensitivity=margin, random_state=seed)
