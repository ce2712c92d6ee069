"""A text file that is read in pieces gives the cells, notes and errors of one read whole."""

import gzip
import io
import lzma
import random
import zipfile

import pandas as pd
import pytest

from fedvrl.errors import InputError
from fedvrl.study.sections import FileLayout
from fedvrl.tables.io import decoding, delimited, header, reading
from fedvrl.tables.io.reading import scan_sheet, stacked
from tests.large.cases import in_batches

SEEDS = 36
CELLS = ["", "Zoë Müller", '"a,b"', '"two\nlines"', '"say ""no"""', '"\n"', " pad", "Total", '5"']
LINES = ["", ",,,", "{header}", "7,short", "7,x,y,z,,", "7,x,y,z,long", '7,"open,y,z']
ENDS = ["", "\n", "\n\n", "\nTotal,1,2,3\n", "\n\nSource: us\n", "\n7,cut", "\n\x1a"]
ENCODINGS = ["utf-8", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32-be", "gb18030"]


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", content)
    return packed.getvalue()


def messy(seed):
    """The bytes of a file with some of every oddity, and its encoding."""
    rng = random.Random(seed)
    names = rng.choice(["no,name,city,n", "no,name,city,n", ",name,city,n", "no,name,name,"])
    cells, lines = rng.sample(CELLS, 3), rng.sample(LINES, rng.randrange(3))
    rows = [*rng.choice([[], [], ["A report", ""], ["sep=,"]]), names]
    for number in range(120):
        odd = number > 20 and rng.random() < 0.1
        row = [str(number % rng.choice([100, *[999] * 50])), "Ann", "Oslo", str(rng.randrange(9))]
        if odd:
            row[rng.randrange(4)] = rng.choice(cells)
        rows += [",".join(row), *([rng.choice(lines)] if lines and odd and number % 2 else [])]
    text = "\n".join(rows).format(header=names) + rng.choice(ENDS)
    text, encoding = text.replace("\n", rng.choice(["\n", "\r\n", "\r"])), rng.choice(ENCODINGS)
    pack = rng.choice([bytes, bytes, gzip.compress, lzma.compress, zipped])
    return pack(text.encode(encoding)), rng.choice([None, None, encoding])


def found(path, encoding, **how):
    try:
        sheet = stacked(list(scan_sheet(path, FileLayout(encoding=encoding), **how)))
    except InputError as error:
        return str(error)
    cells = sheet.frame.map(str.strip).to_dict("split")
    return cells, sorted(sheet.notes), sheet.pinned, sheet.repeated, sheet.separator


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 150)
    monkeypatch.setattr(header, "HEAD_ROWS", 8)
    return lambda size: monkeypatch.setattr(decoding, "_PIECE_BYTES", size)


@pytest.mark.parametrize("per_cell", [pytest.param(False, marks=pytest.mark.slow), True])
def test_the_pieces_make_no_difference(tmp_path, in_pieces, per_cell):
    tables, path = 0, tmp_path / "t"
    for seed in range(SEEDS):
        content, encoding = messy(seed)
        path.write_bytes(content)
        in_pieces(201 + 7 * (seed % 40))
        whole = found(path, encoding, per_cell=per_cell, whole=True)
        with in_batches(batch=50):
            assert found(path, encoding, per_cell=per_cell) == whole, seed
        tables += not isinstance(whole, str)
    assert tables > SEEDS / 2


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zipped])
def test_the_limits_bind_only_a_table_that_is_held_whole(tmp_path, in_pieces, monkeypatch, pack):
    (path := tmp_path / "t").write_bytes(pack(b"a,b\n" + b"1000,2000\n" * 500))
    for module in decoding, reading:
        monkeypatch.setattr(module, "MAX_BYTES", 2000)
    monkeypatch.setattr(header, "MAX_ROWS", 200)
    in_pieces(500)
    with in_batches():
        assert [len(sheet.frame) for sheet in scan_sheet(path)] == [150, 150, 150, 50]
    with pytest.raises(InputError, match="limit for a table that is held whole"):
        next(scan_sheet(path, whole=True))


@pytest.mark.parametrize("kind", ["csv", "parquet", "folder", "frame"])
def test_each_batch_says_how_far_the_reading_has_come(tmp_path, in_pieces, kind):
    table, path = pd.DataFrame({"a": range(1000, 4000)}).eval("b = a % 3"), tmp_path / "t"
    if kind == "csv":
        table.to_csv(path, index=False)
    else:
        table.to_parquet(path, partition_cols=["b"] if kind == "folder" else None)
    in_pieces(200)
    with in_batches(batch=300):
        shares = [sheet.share_read for sheet in scan_sheet(table if kind == "frame" else path)]
    assert shares == pytest.approx([n / 10 for n in range(1, 11)], abs=0.07)


@pytest.mark.parametrize("per_cell", [False, True])
def test_a_cell_of_several_lines_may_be_cut_anywhere(tmp_path, in_pieces, per_cell):
    text = "a,b\n" + "1,x\n" * 120 + '2,"one\r\nand ""two""\né"\n' + "3,y\n" * 90
    (path := tmp_path / "t").write_bytes(text.encode())
    whole = found(path, None, per_cell=per_cell, whole=True)
    assert whole[0]["data"][120] == ["2", 'one\nand "two"\né']
    for size in range(484, 510):
        in_pieces(size)
        assert found(path, None, per_cell=per_cell) == whole, size
