"""Between runs: saying which models it has, keeping new ones, and taking the results."""

import logging
from dataclasses import dataclass

from pydantic import ValidationError

from clients.hosting.models import ModelStore
from clients.protocols.opening import require_same_study
from fedvrl.errors import InputError, MalformedMessage, Refusal
from fedvrl.evaluation.results import REPORT_FILE, RESULTS_FILE
from fedvrl.files import set_aside, write_file
from fedvrl.messages.models import (
    DeliverReport,
    DeliverSheet,
    Holdings,
    Housekeeping,
    KeepModels,
    PrepareModels,
    RollCall,
)
from fedvrl.report.page import party_sheet
from fedvrl.results import Results
from fedvrl.study import Study

log = logging.getLogger("fedvrl.party")


@dataclass
class Housekeeper:
    """A real party's. ``results`` are those that the lead was sent.

    A page that cannot be written spoils no model, so it is ``unsaved``, and the run goes on.
    """

    study: Study
    store: ModelStore
    results: Results | None = None
    unsaved: InputError | None = None

    def answer(self, request: Housekeeping) -> Holdings | None:
        require_same_study(self.study, request)
        if isinstance(request, RollCall):
            return self.store.holdings()
        if isinstance(request, PrepareModels):
            self.store.prepare_versions(request.runs)
            return None
        if isinstance(request, KeepModels):
            self.store.keep(request.runs, request.aside)
            return None
        try:
            if isinstance(request, DeliverSheet):
                self._keep_sheet(_read(request.results))
            elif isinstance(request, DeliverReport) and self.store.party == self.study.lead:
                self._keep_report(_read(request.results))
            else:
                raise Refusal(f'It does not answer "{request.kind}".')
        except InputError as error:
            self.unsaved = error
        return None

    def _keep_sheet(self, results: Results) -> None:
        """Pages are made here, from the figures: a party opens no HTML of the coordinator's."""
        sheet = self.store.out / f"{self.store.party}.privacy.html"
        page = party_sheet(results, self.store.party)
        set_aside(sheet)
        write_file(sheet, page)
        log.info("Its privacy sheet is %s.", sheet)

    def _keep_report(self, results: Results) -> None:
        self.results, out = results, self.store.out
        for earlier in RESULTS_FILE, REPORT_FILE:
            set_aside(out / earlier)
        results.save(out)
        log.info("The report is %s.", out / REPORT_FILE)
        self._keep_sheet(results)


def _read(document: bytes) -> Results:
    try:
        return Results.model_validate_json(document)
    except ValidationError:
        raise MalformedMessage(
            "The results cannot be read. Every role must run the same version of fedvrl."
        ) from None
