"""Results in a Markdown file, between `<!-- claim ID FIELD -->` and `<!-- end -->`."""

import difflib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from markdown_it import MarkdownIt

from circuitclaims.common.errors import InputError
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.report.words import first_screen
from circuitclaims.report.words.fields import citable_fields
from circuitclaims.report.words.plain import a_few, single_line

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
# Whichever starts first wins, so a backtick in a marker is no code, and a marker in code is none.
CODE_OR_MARKER = re.compile(
    r"\\.|(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)|<(code|pre)\b.*?</\2>"
    r"|<!--\s*(?P<kind>claim|headlines)(?P<words>\s.*?)?-->",
    re.DOTALL,
)
END = r"<!--\s*end\s*-->"
# Neither runs past its paragraph or table, so a forgotten end marker cannot cost any text.
VALUE = re.compile(rf"(?:(?!<!--|\r\r|\n[ \t>]*\r?\n).)*(?={END})", re.DOTALL)
TABLE = re.compile(rf"(?:[\s>]|\|[^\r\n]*+)*+(?={END})")
MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#{}!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def synced(text: str, claims: Sequence[ClaimResult]) -> Iterator[tuple[int, slice, str]]:
    """For each pair of markers, its line, the stretch between them, and what belongs there."""
    by_id = {claim.id: claim for claim in claims}
    for marker in _markers(text):
        line = len(LINE.findall(text, 0, marker.start() + 1))
        try:
            words = _words(marker["words"] or "")
            if marker["kind"] == "claim":
                between, new = VALUE.match(text, marker.end()), _field(by_id, words)
            else:
                rows = _headline_rows(claims, words)
                between, new = TABLE.match(text, marker.end()), _laid_out(rows, text, marker)
            if between is None:
                raise InputError("this marker has no <!-- end --> in its paragraph or table")
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        yield line, slice(*between.span()), new


def _markers(text: str) -> Iterator[re.Match[str]]:
    starts = [0, *accumulate(map(len, LINE.findall(text)))]
    blocks = MarkdownIt("commonmark").enable("table").parse(text.removeprefix("\ufeff"))
    # The cells of a table's row share its line.
    spans = dict.fromkeys((*b.map,) for b in blocks if b.map and b.type in ("inline", "html_block"))
    for first, last in spans:
        found = CODE_OR_MARKER.finditer(text, starts[first], starts[last])
        yield from (match for match in found if match["kind"])


def _words(text: str) -> list[str]:
    # An id may hold an apostrophe or a backslash, so only double quotes group words.
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.escape, lexer.commenters = True, '"', "", ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"
    try:
        return list(lexer)
    except ValueError:
        raise InputError("a quotation mark in this marker is not closed") from None


def _field(claims: Mapping[str, ClaimResult], words: list[str]) -> str:
    if len(words) not in (2, 3):
        raise InputError(
            "write <!-- claim ID FIELD --> or <!-- claim ID NAME FIELD -->, with double quotes "
            "around any that has a space"
        )
    claim_id, *wanted = words
    if claim_id not in claims:
        raise InputError(f"there is no claim {claim_id}{_nearest(claim_id, claims)}")
    citable = citable_fields(claims[claim_id])
    fields = {f"{name} {field}".strip(): text for name, field, text in citable}
    if (key := " ".join(wanted)) not in fields:
        why = "" if claims[claim_id].judged else ", since it was not measured"
        raise InputError(f"{claim_id} has no field {key}{why}; it has {a_few(list(fields), 12)}")
    return _as_text(fields[key])


def _nearest(claim_id: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(claim_id, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _headline_rows(claims: Sequence[ClaimResult], starts: list[str]) -> list[list[str]]:
    """The table of the headlines whose ids start with one of these words, or else of all."""
    for start in starts:
        if not any(claim.id.startswith(start) for claim in claims):
            raise InputError(f"no claim's id starts with {start}")
    chosen = [claim for claim in claims if claim.id.startswith((*starts,) or "")]
    if not (headlines := first_screen.shown(chosen)):
        raise InputError("none of these claims has a headline")
    rows = [["Claim", "Holds?", "Measured", "Published"]]
    rows += [
        [each.title, each.whole_answer, each.all_measured, each.all_published] for each in headlines
    ]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [[_as_text(cell) for cell in row] for row in zip(*columns, strict=True)]


def _laid_out(rows: list[list[str]], text: str, marker: re.Match[str]) -> str:
    """The table, with the line ending and the indentation of its marker."""
    before = re.split(r"[\r\n]", text[: marker.start()].removeprefix("\ufeff"))[-1]
    if before.strip(" \t>"):
        raise InputError("<!-- headlines --> gives a table, so it needs a line of its own")
    ending = re.search(r"\r\n|\r|\n", text[marker.end() :]) or re.search(r"\r\n|\r|\n", text)
    new_line = (ending[0] if ending else "\n") + before
    header, *body = rows
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
    return new_line.join(["", *lines, ""])


def _as_text(text: str) -> str:
    # Entities, since a backslash would show where a line starts with a marker, and so is HTML.
    return MARKUP.sub(lambda found: f"&#{ord(found[0])};", single_line(text))
