"""The coordinator's side of the blind solve of ``fedvrl.join.blind``, on any engine."""

import math
from collections.abc import Sequence

import numpy as np

from fedvrl.arrays import Floats
from fedvrl.crypto.randomness import fresh_key
from fedvrl.crypto.residues import Residues, Ring, to_floats
from fedvrl.errors import MalformedMessage, RunError
from fedvrl.features.terms import uneven
from fedvrl.join.blind import ROTATION_UNIT, SOLUTION_UNIT, Stage, System
from fedvrl.join.one_time_pad import Digits
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, Solution, solve, stacked, task_fits
from fedvrl.learning.tasks import MULTICLASS, task_named
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.blind import (
    AcceptRotation,
    Dealt,
    DrawRotation,
    KeepUnrotated,
    MaskTransform,
    SurveyTerms,
    TakeStage,
    Unrotate,
)
from fedvrl.methods import Need
from strategies.protocols.join import Join, expect_shape
from strategies.protocols.models import Trained
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together

Shares = dict[str, dict[str, bytes]]

_LEAST_SYMMETRY = 1e-6


def agree_rotation(run: Run) -> Protocol[None]:
    """Three rounds, which the join's last ones may share. The parties must have its plan."""
    _, *surveys = (yield from ask_all(run, SurveyTerms())).values()
    drawn = yield from ask_one(run.lead, DrawRotation(surveys=tuple(surveys)))
    if Need.OWN_MOMENTS in run.method.needs:
        run.facts["borrowed"] = drawn.strength
    yield from ask_all(run, AcceptRotation(sealed=drawn.sealed))


def rotate(join: Join, padded: Digits) -> Protocol[Floats]:
    """Three rounds, from the padded moments G to T G T'."""
    system = _system(join)
    pieces = yield from together(
        *(_rotate_piece(join.run, system, at, padded) for at in range(len(system.pieces)))
    )
    rotated = to_floats(np.concatenate(pieces)) / system.unit**2
    if abs(rotated - rotated.T).max() > _LEAST_SYMMETRY * abs(rotated).max():
        raise RunError(
            "The rotated moments are impossible: a role sent something other than the protocol "
            "asks. Check that all roles run the same version, and run again."
        )
    return (rotated + rotated.T) / 2


def binary_share(join: Join, direction: Floats) -> Protocol[float]:
    """One round: the share of a rotated direction's squared weights that is on uneven terms."""
    system, z = _system(join), _at_all_terms(join, direction)
    squares = np.outer(z, z) / max(float(z @ z), 1e-300) * SOLUTION_UNIT
    pieces = yield from together(
        *(
            _stage(join.run, Stage.BINARY_SHARE, at, ring, [ring.of(squares)], (1, 1))
            for at, ring in enumerate(system.pieces)
        )
    )
    share = to_floats(np.concatenate(pieces)).item() / (ROTATION_UNIT**2 * SOLUTION_UNIT)
    return min(max(share, 0.0), 1.0)


def deliver_rotated(
    join: Join, fits: Sequence[LinearFit], linkage: LinkSettings | None = None
) -> Protocol[Trained]:
    """Two rounds, in which each party gets its own weights from fits to the rotated features."""
    shares, scale = yield from unrotate(join, stacked(fits)[0])
    return (yield from keep_unrotated(join.run, shares, scale, fits, linkage))


def unrotate(join: Join, weights: Floats) -> Protocol[tuple[Shares, float]]:
    """One round: for each party, the others' sealed shares of its weights; and their scale."""
    run, ring = join.run, Ring.whole()
    solution = _at_all_terms(join, weights if weights.ndim > 1 else weights[:, None])
    length = max(float(np.linalg.norm(solution, axis=0).max()), 1e-30)
    scale = 16.0 ** math.ceil(math.log(length, 16))  # the parties are told this
    parts, scores = _deal(run, ring, [ring.of(solution / scale * SOLUTION_UNIT)]), solution.shape[1]
    sealed = yield from ask({n: Unrotate(scores=scores, dealt=parts[n]) for n in run.names})
    if any(set(shares) != set(run.names) - {name} for name, shares in sealed.items()):
        raise MalformedMessage("A party did not seal a share of the weights for each other one.")
    return {n: {by: own[n] for by, own in sealed.items() if by != n} for n in run.names}, scale


def keep_unrotated(
    run: Run,
    shares: Shares,
    scale: float,
    fits: Sequence[LinearFit],
    linkage: LinkSettings | None = None,
) -> Protocol[Trained]:
    """One round. The ``fits`` give all but the weights."""
    intercept = stacked(fits)[1]
    yield from ask(
        {
            name: KeepUnrotated(
                shares=shares[name],
                scale=scale,
                intercept=np.where(name == run.lead, intercept, 0.0).tolist(),
                linkage=linkage,
                outline=fits[0].outline if name == run.lead else None,
            )
            for name in run.names
        }
    )
    run.facts["ridge"] = fits[0].ridge
    return Trained({}, intercept, fits[0].ridge)


def _rotate_piece(run: Run, system: System, piece: int, padded: Digits) -> Protocol[Residues]:
    ring, square = system.pieces[piece], (system.width, system.width)
    columns, gram = yield from together(
        ask_all(run, MaskTransform(piece=piece)),
        _stage(run, Stage.LIFT, piece, ring, list(map(ring.of, padded.opened_weights())), square),
    )
    for (name, own), span in zip(columns.items(), system.spans, strict=True):
        expect_shape(name, own.shape, (len(ring.primes), system.height, span.stop - span.start))
    transform = np.concatenate(list(columns.values()), axis=2)
    gram = ring.reduce(gram + (ring.of(padded.values) - ring.of(padded.moduli / 4)) * system.wanted)

    def product(stage: Stage, left: Residues, right: Residues) -> Protocol[Residues]:
        own = system.product(ring, stage, left, right)
        theirs = yield from _stage(run, stage, piece, ring, [left, right], own.shape[1:])
        return ring.reduce(own + theirs)

    half = yield from product(Stage.LEFT, transform, gram)
    return (yield from product(Stage.RIGHT, half, transform))


def _stage(
    run: Run, stage: Stage, piece: int, ring: Ring, own: list[Residues], shape: tuple[int, ...]
) -> Protocol[Residues]:
    """One round: deal the coordinator's matrices, and add up the answers."""
    requests = {
        name: TakeStage(stage=stage, piece=piece, dealt=dealt)
        for name, dealt in _deal(run, ring, own).items()
    }
    total = np.zeros((len(ring.primes), *shape), np.int64)
    for name, answer in (yield from ask(requests)).items():
        expect_shape(name, answer.shape, total.shape)
        total += answer
    return ring.reduce(total)


def _deal(run: Run, ring: Ring, matrices: list[Residues]) -> dict[str, Dealt]:
    """In additive shares among all the parties, so that all but one of them learn nothing."""
    seeds = {name: fresh_key() for name in run.names[:-1]}
    for seed in seeds.values():
        masks = ring.masks(seed, [matrix.shape[1:] for matrix in matrices])
        matrices = [matrix - mask for matrix, mask in zip(matrices, masks, strict=True)]
    rest = Dealt(rest=tuple(ring.reduce(matrix).astype(np.int32) for matrix in matrices))
    return {name: Dealt(seed=seed) for name, seed in seeds.items()} | {run.names[-1]: rest}


def _system(join: Join) -> System:
    return System(join.outlines, Need.OWN_MOMENTS in join.run.method.needs)


def _at_all_terms(join: Join, weights: Floats) -> Floats:
    """From a row for each feature term to one for each joined term."""
    features = [bool(term.column) for shape in join.shapes.values() for term in shape.terms]
    placed = np.zeros((len(features), *weights.shape[1:]))
    placed[features] = weights
    return placed


# The ridge learner on rotated moments, where it is the same as on the moments themselves.


def fit_rotated(join: Join, moments: Sequence[Moments]) -> Protocol[list[LinearFit]]:
    """As ``fit_task``. Calibrating a yes/no label, or a number, may take one round."""
    study, (solution, bounded) = join.run.study, (yield from solve_rotated(join, moments))
    sharpness = join.shapes[study.lead].sharpness
    return task_fits(solution, moments, task_named(study.task), sharpness, bounded)


def solve_rotated(
    join: Join, moments: Sequence[Moments], unrotated: int = 0
) -> Protocol[tuple[Solution, float | None]]:
    """The ridge, and its share that is ``bounded``. The last few columns may be ``unrotated``."""
    solution = solve(moments, join.run.study.ridge, scaled=True)
    if task_named(join.run.study.task) is MULTICLASS:
        return solution, None
    kinds = {kind for shape in join.shapes.values() for kind in uneven(shape.feature_terms)}
    if join.run.method.linked and len(kinds) < 2:  # block rows do not say which are 0 or 1
        return solution, float(any(kinds))
    return solution, (yield from binary_share(join, solution.directions[: -unrotated or None, 0]))
