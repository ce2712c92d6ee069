"""The ridge learner on rotated moments, where it is the same as on the moments themselves."""

from collections.abc import Sequence

from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, solve, task_fits
from fedvrl.learning.tasks import BINARY, task_named
from strategies.protocols.blind import binary_share
from strategies.protocols.join import Join
from strategies.rounds import Protocol


def fit_rotated(join: Join, moments: Sequence[Moments]) -> Protocol[list[LinearFit]]:
    """As ``fit_task``. A yes/no label's calibration may take one round."""
    study, shapes = join.run.study, join.shapes.values()
    task, bounded = task_named(study.task), None
    directions, ridge = solve(moments, study.ridge, scaled=True)
    if task is BINARY:
        kinds = {term.bound == 1 for shape in shapes for term in shape.feature_terms}
        if join.run.method.linked and len(kinds) < 2:  # block rows do not say which are 0 or 1
            bounded = float(any(kinds))
        else:
            bounded = yield from binary_share(join, directions[:, 0])
    sharpness = join.shapes[study.lead].sharpness
    return task_fits(directions, ridge, moments, task, sharpness, bounded)
