import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from fedvrl.errors import InputError
from fedvrl.evaluation.results import MethodResult, PartySummary, Verdict
from fedvrl.report.charts import Axis, whisker
from fedvrl.report.page import report_page
from fedvrl.report.words import percent, signed
from fedvrl.results import Results
from simulations import compare
from simulations.data.splitting import save_study
from tests import studies
from tests.report.examples import (
    AWKWARD,
    SCRIPT,
    Page,
    as_on_nodes,
    awkward,
    awkward_study,
    everything,
)

pytestmark = pytest.mark.slow  # whole runs, from tables to results


def text_of(results, **changes):
    return Page(report_page(results.model_copy(update=changes))).text


def test_saved_results_give_the_same_report_again(tmp_path):
    everything().save(tmp_path)
    written = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert written == report_page(Results.load(tmp_path))


def test_the_verdict_comes_first_and_every_figure_is_the_measured_one():
    results = everything()
    text = text_of(results)
    headings = [results.verdict.answer.capitalize(), "How much better", "How does it rank"]
    headings += ["How well were people matched"]
    headings += ["What does each party add", "What does it cost", "Who received what"]
    places = [text.index(heading) for heading in headings]
    assert places == sorted(places)
    assert all(part in text for part in (results.verdict.grounds, *results.verdict.caveats))
    for name, ran in results.methods.items():
        row = f"{name} {ran.auc:.3f} ({ran.auc_deployed:.3f})"
        if name != (baseline := results.verdict.baseline):
            for gain in ran.gains[baseline], ran.gains_deployed[baseline]:
                row += f" {signed(gain.auc)}{signed(gain.low)} to {signed(gain.high)}"
        assert row in text
        assert name + " ".join(["", *(f"{x:.3f}" for x in ran.metrics.values())]) in text.replace(
            f"{name}0", f"{name} 0"
        )
    linked = results.methods["linked"]
    assert f"Recall{percent(linked.linkage['recall'])}" in text
    assert linked.facts["diagnostics"]["sentences"][0] in text
    for party in "insurer", "telco":
        lost = results.value.parties[party]
        assert f"{signed(lost.value)}{signed(lost.low)} to {signed(lost.high)}" in text


def test_it_says_when_the_leads_own_trees_win_and_only_then():
    frame = studies.table(1200)
    frame["outcome"] = ((frame["x0"] > 500) ^ (frame["x1"] > 500)).map(
        dict(enumerate(studies.CLASSES)).get
    )
    results = compare(studies.study(frame=frame), "local,local-trees,rados", engine="clear")
    assert "Main caveat. The joint model is beaten" in text_of(results)
    assert "beaten by" not in text_of(everything())


def test_the_leads_repeated_people_do_not_pass_for_a_partners_linked_rows():
    linked = everything().methods["linked"]
    once = {"rows": 100, "people": 100, "blank": 0, "identical": 0, "duplicates": 0}
    for people, shown in (200, "insurer100 60.0%"), (50, "insurer100 at most 60.0%"):
        files = {"bank": once | {"rows": 200, "people": people}, "insurer": once}
        ran = linked.model_copy(update={"linkage": linked.linkage | {"links": 60, "files": files}})
        assert shown in text_of(everything(), methods=everything().methods | {"linked": ran})


def test_it_shows_the_hold_out_that_was_used():
    results = everything()
    assert "25% of people, at random" in text_of(results)
    later = text_of(results, study={**results.study, "holdout_from": {"month": "2024-01-01"}})
    assert "holdoutrows with month from 2024-01-01 on" in later
    table = results.evaluation.model_copy(update={"joined_by": "evaluation table"})
    assert not any("25% of" in text for text in (later, text_of(results, evaluation=table)))


def test_the_terminal_gives_a_reason_once_for_all_that_it_stopped():
    skipped = {"ideal": "No rows.", "linked": "No rows.", "rados": "No blocks."}
    printed = str(awkward().model_copy(update={"skipped": skipped}))
    assert "Skipped ideal and linked: No rows.\nSkipped rados: No blocks." in printed


def test_a_skipped_method_is_shown_with_its_remedy():
    results = awkward()
    assert "Skipped: dp-rados. A skipped method" in text_of(results)
    assert "Skipped dp-rados. Differential privacy needs public bounds" in text_of(results)
    assert " ".join(results.skipped["dp-rados"].splitlines()[3].split()) in text_of(results)


@pytest.mark.parametrize("show", [report_page, str])
def test_a_reason_with_a_line_for_every_column_is_cut_short(show):
    why = "\n".join(f"column{number} = 1" for number in range(60))
    shown = show(awkward().model_copy(update={"skipped": {"dp-rados": why}}))
    assert "column7 " in shown
    assert "column8 " not in shown
    assert "and 52 more lines" in shown


def test_baselines_alone_and_unscored_runs_still_make_a_report():
    results = everything()
    nothing = Verdict(answer="cannot tell", method=None, reason="Nothing ran.")
    alone = text_of(results, methods={"local": results.methods["local"]}, verdict=nothing)
    assert "Cannot tell" in alone
    assert "no record of messages" in alone
    unscored = text_of(
        results,
        methods={"linked": MethodResult(transcript=results.methods["linked"].transcript)},
        verdict=nothing,
        evaluation=None,
        runtime="nodes",
        parties={name: PartySummary(labels=True) for name in results.parties},
    )
    assert "linked ran, and was not scored" in unscored
    assert "The coordinator received" in unscored
    assert "This was a simulation" not in unscored


def test_a_coordinators_results_show_the_evaluation_and_claim_no_guarantee():
    text = text_of(as_on_nodes())
    assert "Run on separate nodes" in text
    assert "What each model loses without each partner" in text
    assert "score, and not who was linked" in text
    assert "people every partner knows" not in text
    assert "telco's rows also served linked and evaluation" in text
    assert "Guarantee holds" not in text
    assert "This was a simulation" not in text


def test_the_page_holds_no_cell_value():
    html = report_page(everything().model_copy(update={"reading_notes": ('skipped "Jo Bloggs"',)}))
    assert not [word for word in [*studies.LEVELS, "highlands", "Bloggs"] if word in html]


@pytest.mark.parametrize("show", [report_page, Results._repr_html_])
def test_awkward_names_stay_text_in_the_page_and_the_notebook(show):
    page = Page(show(awkward()))
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert SCRIPT in page.text
    if show is report_page:
        assert all(name in page.text for name in AWKWARD)


def test_a_name_cannot_reverse_the_text_that_follows_it():
    assert "\u202e" not in text_of(everything(), skipped={"drl": "the column \u202eabc"})


def test_the_notebooks_styles_reach_nothing_outside_its_fragment():
    [style] = re.findall(r"<style>(.*?)</style>", everything()._repr_html_(), re.DOTALL)
    rules = re.findall(r"([^{}]+)\{", re.sub(r"\([^()]*\)", "", style))
    selectors = [part.strip() for rule in rules for part in rule.split(",")]
    assert len(selectors) > 50
    assert all(selector.startswith((".fedvrl", "@media")) for selector in selectors)


def test_awkward_names_stay_text_in_the_terminal_and_in_every_csv(cli, tmp_path):
    save_study(awkward_study().replace(columns={}), tmp_path)
    study, model = tmp_path / "study.toml", tmp_path / "model"
    shown = cli("compare", study, "--methods", "local,dp-rados", "--engine", "clear").out
    shown += cli("check", study).out
    assert all(name in "".join(shown.split()) for name in [SCRIPT, "[red]x[/red]", "=1+1"])
    assert cli("train", study, "--engine", "clear", "--out", model).status == 0
    assert cli("predict", study, "--model", model, "--out", tmp_path / "scores.csv").status == 0
    assert cli("link", study, "--out", tmp_path / "links.csv").status == 0
    cells = {
        cell
        for path in tmp_path.glob("*.csv")
        for row in csv.reader(path.read_text(encoding="utf-8").splitlines())
        for cell in row
    }
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


@given(st.lists(st.floats(-1, 1), max_size=6))
def test_an_axis_takes_in_zero_and_every_value_with_few_distinct_labels(values):
    axis = Axis.over(values)
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in [0, *values])
    assert 2 <= len({axis.label(tick) for tick in axis.ticks}) == len(axis.ticks) <= 6


@pytest.mark.parametrize(("positives", "rows"), [(0, 10), (3, 40), (500, 500)])
def test_calibration_intervals_are_wilsons(positives, rows):
    ends = [end for _, end in whisker((0.5, positives / rows, rows))]
    wilson = binomtest(positives, rows).proportion_ci(method="wilson")
    assert ends == pytest.approx(tuple(wilson), abs=1e-4)


def test_a_share_is_never_rounded_to_all_or_none():
    assert [percent(share) for share in (0, 1e-5, 0.99999, 1)] == ["0%", "0.1%", "99.9%", "100%"]


def test_a_skip_reason_that_may_quote_a_cell_stays_out_of_the_page(monkeypatch):
    def stumble(session):
        raise InputError('"Jo Bloggs" is no date.')

    monkeypatch.setattr("clients.protocols.rados.encoded", stumble)
    study = studies.study().replace(privacy={"min_group": 150})
    results = compare(study, "local,linked,rados", engine="clear")
    assert "Jo Bloggs" in results.skipped["rados"]
    html = report_page(results)
    assert "Bloggs" not in html
    assert "Skipped rados." in html
    assert "linked run needs at least" in html or "One class of the label" in html


def test_the_best_method_without_linkage_stands_beside_the_best_with():
    results = compare(studies.study(labels="all"), "linked,rados,rados-trees", engine="clear")
    free = max(("rados", "rados-trees"), key=lambda name: results.methods[name].net_gain.value)
    section = Page(report_page(results)).text.partition("With linkage, or without?")[2]
    printed = " ".join(str(results).split())
    for name, title in ("linked", "With linkage"), (free, "Without"):
        ran = results.methods[name]
        assert f"{title}: {name} gains {ran.net_gain.value:+.3f}" in printed
        assert signed(ran.net_gain.value) in section[:900]
        assert f"{ran.rounds} rounds" in section[:900]
    assert "With linkage" not in str(compare(studies.study(), "linked", engine="clear"))
