import os
import shutil

import pytest

from tests.report.browser import browsing
from tests.report.examples import AWKWARD, awkward, everything

BEYOND_THE_EDGE = """[...document.querySelectorAll('main *:not(.scrolls *)')]
    .filter(e => e.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map(e => e.outerHTML.slice(0, 80))"""
SIZES_OF = """[...document.querySelectorAll('{}')]
    .map(e => e.getBoundingClientRect()).map(box => [box.x + box.width / 2, box.width])"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if os.name != "posix" or not (chromium := next(found, None)):
        pytest.skip("needs a browser: install chromium and put it on PATH")
    with browsing(chromium, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.mark.parametrize("width", [360, 720, 1280])
@pytest.mark.parametrize("results", [everything, awkward])
def test_the_report_opens_offline_asks_for_nothing_and_fits(tab, tmp_path, results, width):
    results().save(tmp_path)
    tab.open(tmp_path / "report.html", width)
    asked = [sent["request"]["url"] for sent in tab.reported("Network.requestWillBeSent")]
    assert asked == [(tmp_path / "report.html").as_uri()]
    assert tab.reported("Log.entryAdded") == []
    assert tab.value("document.querySelector('h2').innerText").lower() == results().verdict.answer
    assert tab.value("document.querySelector('h2').getBoundingClientRect().bottom") < 800
    if width > 360:
        assert tab.value("document.querySelector('#caveat').getBoundingClientRect().bottom") < 800
    tab.value("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert tab.value(BEYOND_THE_EDGE) == []
    curves = tab.value(SIZES_OF.format("#curves figure:first-child polyline"))
    assert len(curves) == len(results().methods)
    assert all(size > 150 for _, size in curves)


def test_each_gain_is_drawn_in_its_place(tab, tmp_path):
    everything().save(tmp_path)
    tab.open(tmp_path / "report.html", 1280)
    zero, _ = tab.value(SIZES_OF.format(".gains .zero"))[0]
    drawn = [x - zero for x, _ in tab.value(SIZES_OF.format(".gains .measured circle"))]
    baseline, methods = everything().verdict.baseline, everything().methods
    gains = [ran.gains[baseline].value for name, ran in methods.items() if name != baseline]
    assert max(drawn) > 20
    assert drawn == pytest.approx([gain * max(drawn) / max(gains) for gain in gains], abs=0.5)


def test_awkward_names_are_shown_and_nothing_runs(tab, tmp_path):
    awkward().save(tmp_path)
    tab.open(tmp_path / "report.html", 1280)
    shown = tab.value("document.body.innerText")
    assert all(name in shown for name in AWKWARD)
    assert tab.value("document.scripts.length + document.images.length") == 0
    assert tab.value("document.title").startswith("Is a joint model worth it")


def test_printing_unfolds_every_runs_messages(tab, tmp_path):
    everything().save(tmp_path)
    tab.open(tmp_path / "report.html", 720)
    visible = "[...document.querySelectorAll('.messages')].map(table => table.checkVisibility())"
    assert tab.value(visible) == [True] + [False] * 5
    tab.call("Emulation.setEmulatedMedia", media="print")
    printed = tab.value(visible)
    tab.call("Emulation.setEmulatedMedia", media="")
    assert printed == [True] * 6
