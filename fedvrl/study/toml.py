"""Reading and writing the TOML files that users edit: studies, consents and sweeps."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from fedvrl.errors import InputError, did_you_mean

Sections = Mapping[str, Collection[str]]
"""A file's sections, with the keys of each. "parties.NAME" stands for one section a party."""

_MOST_BYTES = 1 << 24
_PROBLEMS = {
    "tuple_type": "should be a list, in square brackets",
    "missing": "should be two values, [low, high]",
    "too_long": "should be two values, [low, high]",
    "model_type": "should be a table of keys",
    "dict_type": "should be a table of keys, in curly brackets",
    "string_type": "should be text, in quotes",
}


def read_toml(path: Path, what: str, remedy: str) -> dict[str, Any]:
    """``what`` names the kind of file, and ``remedy`` says how to come by one."""
    text = ""
    try:
        with path.open("rb") as stream:
            content = stream.read(_MOST_BYTES)
        utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
        return tomllib.loads(text)
    except FileNotFoundError:
        raise InputError(f"There is no {what} {path}. Check the path. {remedy}") from None
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        if path.suffix.lower() != ".toml":
            raise InputError(f"{path} is not a {what}. {remedy}") from None
        if isinstance(error, UnicodeDecodeError):
            raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
        raise InputError(f"{path} is not valid TOML: {error}. {_cause(text, error)}") from None


def _cause(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Text pasted from a page or a letter has spaces and quotes that only look like TOML's."""
    if place := re.search(r"line (\d+), column (\d+)", str(error)):
        line, column = text.split("\n")[int(place[1]) - 1], int(place[2])
        for found in line[column - 1 : column]:
            if not found.isascii() and unicodedata.category(found) in ("Zs", "Cf", "Pi", "Pf"):
                name = unicodedata.name(found).lower().replace("no-break", "non-breaking")
                return f"There is a {name} (U+{ord(found):04X}) there. Type that place again."
    return "Text needs quotes, and a path forward slashes."


def home_of(key: str, sections: Sections) -> str:
    """A sentence that says where a misplaced key belongs, with a leading space; else nothing."""
    home = next((title for title, keys in sections.items() if key in keys), None)
    return "" if home is None else f" It belongs {f'under [{home}]' if home else 'at the top'}."


@contextmanager
def explaining(source: object, sections: Sections, top: str = "") -> Iterator[None]:
    """Raise any fault that the block finds in a file as one message, which names its ``source``."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{source}: {explain(error, sections, top)}") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def explain(error: ValidationError, sections: Sections, top: str = "") -> str:
    """The first fault, in the file's terms. A misspelled key comes before the one it left out.

    ``top`` is the section of the keys that are the model's own fields.
    """
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    titles = {title.removesuffix(".NAME"): title for title in sections}
    place = [str(part) for part in fault["loc"]]
    if not place or place[0] not in titles:
        place.insert(0, top)
    title = titles.get(place[0], "")
    depth = 2 if title.endswith(".NAME") else 1
    section, key = ".".join(place[:depth]), "".join(place[depth : depth + 1])
    where = f"under [{section}]" if section else "at the top"
    if fault["type"] == "extra_forbidden" and key:
        known = [*sections.get(title, ()), *(() if title else filter(None, titles))]
        hint = home_of(key, sections) or did_you_mean(key, known)
        return f'Unknown key "{key}" {where}.{hint or " Known keys: " + ", ".join(known) + "."}'
    if fault["type"] == "missing" and len(place) <= depth + 1:
        if not key:
            return f"It has no {section}. Add a [{title}] section."
        return f'[{section}] needs the key "{key}". Add {key} = "..." under it.'
    if fault["type"] == "model_type" and place[0] == "parties":
        return f'[{section}] should be a table of keys; in Python, {{"data": table, ...}}.'
    problem = _PROBLEMS.get(fault["type"]) or re.sub(
        r"^(Value error,|Input|String) ", "", fault["msg"]
    )
    return f"{f'{key} {where}' if key and section else key or f'[{section}]'} {problem}."


def toml_text(sections: Mapping[str, Mapping[str, Any]]) -> str:
    """Each section that has any keys, with a line for each."""
    return "\n".join(
        f"[{title}]\n" + "".join(f"{toml_key(k)} = {toml_value(v)}\n" for k, v in keys.items())
        for title, keys in sections.items()
        if keys
    )


def toml_key(name: str) -> str:
    """``name`` as a TOML key, quoted where it must be."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: Any) -> str:
    """``value`` as TOML on one line."""
    if isinstance(value, Mapping):
        pairs = (f"{toml_key(key)} = {toml_value(item)}" for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")
