"""What is looked at in a release: once by its own code to write it down, and then by the tests."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from clients import run_party


def new_rows(study):
    """Each party's rows to score lie beside its rows to train on."""
    files = {name: party.data for name, party in study.parties.items()}
    return {name: file.with_stem(f"{file.stem}_new") for name, file in files.items()}


def joined_outputs(model, joined):
    """A joined table's scores: one column, or one for each class."""
    # The model of repeated people takes these aggregates, and the others ignore them.
    claims, cover = joined["claims"], joined["cover"]
    joined = joined.assign(claims_mean=claims, claims_max=claims + 1, cover_last=cover)
    scores = model.decision_function(joined)
    return pd.DataFrame(scores, columns=["score"] if scores.ndim == 1 else model.classes_)


def sheet_entries(results):
    """Each line of the privacy sheet, after the run and the role that it is listed under."""
    from fedvrl.report.sheet import run_sheets  # which the first release lacks

    for sheet in run_sheets(results):
        for inbox in sheet.inboxes:
            place = f"{sheet.method} {inbox.role}"
            yield from ((place, f"learns: {sentence}") for sentence in inbox.learned)
            for receipt in *inbox.receipts, *inbox.routine:
                told = receipt.exposure
                yield place, f"{receipt.kind} ({told.protection.title}): {told.content}"


def run_roles(folder, command, rows_to_score=None):
    """Train three methods on real nodes and score with one. Returns what ``command`` does.

    The parties are threads. Without ``rows_to_score`` the lead refuses the scoring.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    study = folder / "study.toml"
    with ThreadPoolExecutor() as threads:
        for name, data in ("bank", rows_to_score), ("insurer", None):
            options = {"keys": folder, "out": folder / name, "data": data, "wait": 60}
            threads.submit(run_party, study, name, connect=address, **options)
        plan = "--methods", "linked,dp-linked,rados", "--engine", "shares", "--score", "linked"
        return command(
            "coordinator", study, *plan, "--keys", folder, "--listen", address, "--wait", 60
        )
