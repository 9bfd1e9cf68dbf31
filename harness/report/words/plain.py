"""Lists, plurals, labels and commands as text. Nothing here knows of claims."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MOST_TALLIED, LONGEST_LABEL = 3, 60


def plural(count: int, noun: str) -> str:
    """The count with its noun, as in `3 seeds`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def with_article(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"


def agreeing(count: int, verb: str) -> str:
    """The verb in the form that follows this many things, as in `1 holds` and `2 hold`."""
    if count != 1:
        return verb
    return f"{verb}es" if verb.endswith(("ch", "o")) else f"{verb}s"


def a_few(names: Sequence[str], most: int = 3) -> str:
    """The first names, and a count of the rest."""
    shown = ", ".join(names[:most])
    return f"{shown}, and {len(names) - most} more" if len(names) > most else shown


def joined(parts: Sequence[str]) -> str:
    """A list in English, as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def with_aside(text: str, aside: str) -> str:
    """The text, followed by the aside in brackets if there is one."""
    return f"{text} ({aside})" if aside else text


def up_to(least: int, most: int, noun: str) -> str:
    """A range of counts, as in `5 to 32 seeds`, or one count if the two are equal."""
    return f"{least} to {plural(most, noun)}" if least < most else plural(most, noun)


def label(text: str, longest: int = LONGEST_LABEL) -> str:
    """A user's label, cut short if it is long."""
    if len(text) > longest:
        return text[: longest - 1] + "…"
    return text if text.strip() else "(empty)"


def label_counts(counts: Mapping[str, int], unit: str, most: int = MOST_TALLIED) -> str:
    """The commonest labels with their counts, as in `pentagon (14 seeds), square (2)`."""
    # Two labels must never be cut to the same text.
    are_apart = len(set(map(label, counts))) == len(counts)
    items = []
    for whole, count in counts.items():
        text = label(whole) if are_apart else label(whole, len(whole))
        items.append((f"“{text}”" if "," in whole else text, count))
    if len(rest := items[most:]) > 1:
        items[most:] = [(f"{len(rest)} others", sum(count for _, count in rest))]
    return ", ".join(
        f"{text} ({count if place else plural(count, unit)})"
        for place, (text, count) in enumerate(items)
    )


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def first_sentence(text: str) -> str:
    """The first sentence, without its full stop. That of "et al." or "e.g." does not end it."""
    abbreviation = r"(?<!\bal)(?<!\b[A-Za-z])(?<!\bvs)(?<!\bcf)(?<!\b[FS][ie][gc])(?<!\bEq)"
    return re.split(rf"{abbreviation}\. (?=[^a-z\d])", text)[0]


def single_line(cell: object) -> str:
    return "" if cell is None else re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", str(cell)).strip()


def setting(value: Any) -> str:
    """A setting's value, as a command line writes it."""
    if isinstance(value, list):
        return ":".join(map(setting, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def command_text(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """One word of a command. Double quotes are preferred, since cmd.exe knows no others."""
    if shlex.quote(word) == word:
        return word
    if os.name == "nt" or not re.search(r'["$`!\\]', word):
        return '"' + word.replace('"', r"\"") + '"'
    return shlex.quote(word)
