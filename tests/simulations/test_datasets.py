import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.parse import unquote

import pandas as pd
import pytest

from fedvrl.errors import InputError, RunError
from simulations.data.datasets import cache_folder, catalogue, checksum, public_table

FERTILITY = "".join(f"{i},0,0,1,1,0,0.8,0,0.88,{'NO'[i % 2]}\r\n" for i in range(100))
HEADER = "a,b,c,d,e,f,g,h,i,j\n"
INVENTED = replace(
    public_table("fertility"), sha256=checksum(line.split(",") for line in FERTILITY.split())
)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Stand in for the publisher on loopback, with an empty cache and no folder of tables."""
    site = tmp_path / "site"
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("FEDVRL_DATA_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("FEDVRL_DATA", raising=False)

    def publish(name, text):
        path = site / unquote(public_table(name).source)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    yield publish
    server.shutdown()
    server.server_close()


def test_the_catalogue_describes_the_real_tables(public_data):
    tables = [table for table in catalogue().values() if table.found_in(public_data)]
    assert tables
    for table in tables:
        frame = table.load(public_data)
        assert frame.shape == (table.rows, len(table.columns) - len(table.ignore))
        assert set(frame[table.label]) == {0, 1}
        assert set(table.shared) < set(frame)
        if table.sha256_of == "cells":
            cells = pd.read_csv(table.locate(public_data), dtype=str, keep_default_na=False)
            assert checksum(cells[list(table.columns)].to_numpy().tolist()) == table.sha256, (
                table.name
            )


def test_a_table_is_downloaded_once_with_credit(publish, caplog):
    published = publish("fertility", HEADER + FERTILITY)
    first = INVENTED.load()
    assert "Gil and Girela" in caplog.text
    assert list(first["season"]) == list(range(100))
    assert first["diagnosis"].sum() == 50
    published.unlink()
    pd.testing.assert_frame_equal(INVENTED.load(), first)


@pytest.mark.parametrize(
    ("name", "separator", "reverse"),
    [("firmteacher", " ", False), ("qsar", ";", False), ("splice", ",", True)],
)
def test_each_published_layout_gives_the_same_table(public_data, publish, name, separator, reverse):
    table = public_table(name)
    lines = gzip.decompress(table.locate(public_data).read_bytes()).decode().splitlines()
    rows = [line.split(",")[:: -1 if reverse else 1] for line in lines[not table.header :]]
    rows[7].append("a remark")
    publish(name, "\n".join(separator.join(row) for row in rows))
    pd.testing.assert_frame_equal(table.load(), table.load(public_data))


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "<html>Moved</html>",
        "h,h\n" + FERTILITY[:900],
        HEADER + FERTILITY.replace("O", "N"),
        HEADER + FERTILITY.replace("0.88", "0.89", 1),
    ],
    ids=["missing", "empty", "a page", "cut short", "one class", "one cell changed"],
)
def test_a_bad_download_is_reported_and_not_cached(publish, text):
    if text is not None:
        publish("fertility", text)
    with pytest.raises(RunError, match=r"fertility\.csv in a folder"):
        INVENTED.load()
    assert not list(cache_folder().glob("*"))


def test_another_table_of_the_right_shape_fails_the_catalogues_checksum(publish):
    publish("fertility", HEADER + FERTILITY)
    with pytest.raises(RunError, match=f"its checksum is {INVENTED.sha256}"):
        public_table("fertility").load()


def test_the_checksum_follows_values_and_not_their_spelling():
    known = checksum([["0.4", "1", "0", "?", "a"]])
    assert checksum([[".400", "1.0", "-0.0", "", "a"]]) == known
    assert checksum([["4e-1", "1", "0", "NaN", "a"]]) == known
    assert checksum([["0.4", "1", "0", "0", "a"]]) != known
    assert checksum([["0.4", "1", "0", "?", "A"]]) != known
    assert checksum([["1", "0.4", "0", "?", "a"]]) != known


def test_an_arff_file_is_checked_by_its_bytes(publish):
    text = "@RELATION EEG\n@ATTRIBUTE AF3 NUMERIC\n\n@DATA\n" + "".join(
        "4329.23," * 14 + f"{label}\n" for label in (0, 1, 1)
    )
    table = replace(public_table("eeg"), rows=3, sha256=hashlib.sha256(text.encode()).hexdigest())
    publish("eeg", text + "\n")
    with pytest.raises(RunError, match="checksum"):
        table.load()
    publish("eeg", text)
    assert table.load()["eyeDetection"].tolist() == [0, 1, 1]


def test_naming_a_folder_rules_out_a_download(publish, tmp_path):
    publish("fertility", "a,b\n" + FERTILITY)
    with pytest.raises(InputError, match=r"holds no fertility\.csv"):
        public_table("fertility").load(tmp_path)
    with pytest.raises(InputError, match="not a folder"):
        public_table("fertility").load(tmp_path / "nowhere")


def test_another_table_under_the_name_is_refused(tmp_path):
    (tmp_path / "sonar.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match='no column "Attribute1"'):
        public_table("sonar").load(tmp_path)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match='Did you mean "phishing"'):
        public_table("fishing")
