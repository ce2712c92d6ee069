"""``dp-rados``: each party sends one noisy release, and the rest is post-processing of those."""

from collections.abc import Mapping

import numpy as np

from fedvrl.errors import MalformedMessage
from fedvrl.messages.opening import NameColumns
from fedvrl.messages.rados import NoisyRelease, ReleaseSums
from fedvrl.privacy.gaussian import noise_scale
from fedvrl.privacy.guarantee import ROW, guarantee, require_public_knowledge
from fedvrl.rados.dp_moments import Denoised, denoise, fit_noisy, joined_moments
from fedvrl.rados.dp_release import Design
from strategies.protocols.models import Trained
from strategies.protocols.opening import warn_of_left_out
from strategies.protocols.rados import note_own_fits
from strategies.rounds import Protocol, Run, ask_all

_LARGEST_SUM = 1e15
_SWAMPED = 0.5  # a noise ridge this large, beside variances of at most 1, deserves a warning


def private_rados(run: Run) -> Protocol[Trained]:
    """Two rounds. The first is free, so a study that cannot run spends nobody's budget."""
    study = run.study
    columns_of = yield from ask_all(run, NameColumns())
    require_public_knowledge(study, columns_of)
    designs = {party: Design.of(study, party, names) for party, names in columns_of.items()}
    warn_of_left_out(run, columns_of, {party: d.features for party, d in designs.items()})

    releases = yield from ask_all(run, ReleaseSums())
    scale = noise_scale(study.privacy.epsilon, study.privacy.delta)
    estimates = {
        party: denoise(design.layout, _checked(party, releases[party], design).values, scale)
        for party, design in designs.items()
    }

    columns = [designs[party].columns[estimate.kept] for party, estimate in estimates.items()]
    moments = joined_moments(list(estimates.values()), columns, study.proportions)
    solved = fit_noisy(moments, list(estimates.values()), study.ridge)
    weights, start = {}, 0
    for party, estimate in estimates.items():
        own, end = np.zeros(len(estimate.kept)), start + int(estimate.kept.sum())
        own[estimate.kept], start = solved.weights[start:end], end
        weights[party] = designs[party].layout.embedding.term_weights(own)

    _state_guarantees(run, releases, estimates, scale)
    _describe(run, designs[run.lead], estimates)
    return Trained(weights, solved.intercept, solved.ridge)


def _checked(party: str, release: NoisyRelease, design: Design) -> NoisyRelease:
    if len(release.values) != design.layout.size or np.abs(release.values).max() > _LARGEST_SUM:
        raise MalformedMessage(
            f"{party}'s release does not fit the study and its columns. "
            "Every role must run the same version of fedvrl."
        )
    return release


def _state_guarantees(
    run: Run, releases: Mapping[str, NoisyRelease], estimates: Mapping[str, Denoised], scale: float
) -> None:
    privacy = run.study.privacy
    run.facts["privacy"] = {
        party: guarantee(
            run.study,
            party,
            ROW,
            noise=scale,
            released=len(release.values),
            noisy_rows=estimates[party].margin.count,
            seeded=release.seeded,
            alone=release.alone,
        )
        for party, release in releases.items()
    }
    for party, estimate in estimates.items():
        if privacy.delta * estimate.margin.count >= 1:
            run.warn(
                f"delta = {privacy.delta:g} is not small beside 1 / {party}'s rows, so it "
                "promises little. Lower delta under [privacy]."
            )


def _describe(run: Run, lead: Design, estimates: Mapping[str, Denoised]) -> None:
    note_own_fits(run, {p: e.kept.sum() / max(1, e.margin.count) for p, e in estimates.items()})
    run.facts["cells"] = dict(lead.cells.bins)
    run.facts["noise_ridge"] = {party: estimate.ridge for party, estimate in estimates.items()}
    for party, estimate in estimates.items():
        if estimate.ridge > _SWAMPED:
            run.warn(
                f"At epsilon = {run.study.privacy.epsilon:g} the noise swamps much of {party}'s "
                "release. It needs more rows, fewer columns or a larger epsilon."
            )
        if not estimate.margin.labelled and len(lead.cells) == 1:
            why = "epsilon is too small to cut them" if run.study.shared else "there are none"
            run.warn(
                f"{party}'s columns get no weight in dp-rados: without labels it can only be "
                f"learned from through shared columns, and {why}."
            )
