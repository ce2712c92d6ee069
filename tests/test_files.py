from typing import ClassVar

import pytest

from fedvrl.errors import InputError
from fedvrl.files import replacing, write_file
from fedvrl.stored import Stored


class Note(Stored):
    what: ClassVar[str] = "note"
    text: str


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_file(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as stream:
        stream.write(b"ne")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_private_file_is_its_owners_alone(tmp_path):
    write_file(tmp_path / "key", b"k", private=True)
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    write_file(tmp_path / "a", "")
    with pytest.raises(InputError, match="Cannot write"):
        write_file(tmp_path / "a" / "b", "")


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ('{"format": 2, "text": "x"}', "Upgrade"),
        ('{"format": 1, "te', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_stored_file_from_a_later_release_or_a_damaged_one_says_so(tmp_path, content, remedy):
    Note(text="x").write(tmp_path / "n")
    assert Note.read(tmp_path / "n") == Note(format=1, text="x")
    (tmp_path / "n").write_text(content)
    with pytest.raises(InputError, match=remedy):
        Note.read(tmp_path / "n")
