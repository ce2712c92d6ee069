"""The coordinator's side of versions: which new models must prove themselves, and changing over."""

from collections.abc import Mapping

from fedvrl.errors import PublicInputError
from fedvrl.evaluation.results import MethodResult, RunFacts
from fedvrl.messages.models import Holdings, KeepModels, PrepareModels
from fedvrl.study import Study
from fedvrl.versions import named, not_in_use
from strategies.hosting.parties import Parties


def change_over(parties: Parties, study: Study, runs: dict[str, str]) -> None:
    """Put these versions into use at all the parties, or at none."""
    if runs:
        parties.ask_all(PrepareModels(study=study.digest(), runs=runs))
        parties.ask_all(KeepModels(study=study.digest(), runs=runs))


def version_named(given: str, holdings: Mapping[str, Holdings]) -> tuple[str, str]:
    """The method and the run of a version that every party has."""
    methods = {run: m for party in holdings.values() for run, m in party.versions.items()}
    run = named(given, methods, "at any party")
    if lacking := [name for name, party in holdings.items() if run not in party.versions]:
        raise PublicInputError(
            f"Nothing was changed, since version {run} is not at {', '.join(lacking)}. Choose one "
            "that every party has, with the study that it was trained with."
        )
    return methods[run], run


def with_version(result: MethodResult, run: str, objection: str, command: str) -> MethodResult:
    """A trained method's result, which says whether its model is in use, and if not, why."""
    facts: RunFacts = {**result.facts, "version": run, "in_use": not objection}
    warnings = (*result.warnings, *[not_in_use(objection, command, run)] * bool(objection))
    return result.model_copy(update={"facts": facts, "warnings": warnings})
