"""A file for a paper to input: a table, and a macro that gives each claim's numbers by its id."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.results import Results
from circuitclaims.report.words import phrases, summary
from circuitclaims.report.words.fields import citable_fields, citable_mean, with_minus_signs
from circuitclaims.report.words.phrases import Comparison, named, shown_values
from circuitclaims.report.words.plain import single_line, with_aside
from circuitclaims.report.words.vocabulary import MOVES, SIDES, VERDICTS

MATH = {
    "<": "<", ">": ">", "|": "|", "−": "-", "≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "±": r"\pm",
    "≈": r"\approx", "×": r"\times", "÷": r"\div", "·": r"\cdot", "→": r"\to", "←": r"\gets",
    "↑": r"\uparrow", "↓": r"\downarrow", "√": r"\surd", "∞": r"\infty", "∑": r"\sum", "∈": r"\in",
    "†": r"\dagger", "‡": r"\ddagger",
}  # fmt: skip
# The others look like Latin letters, and have no command.
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# LaTeX knows these, but its default font encoding lacks them.
ONLY_IN_T1 = "«»‹›‚„ÐðÞþĐđŊŋĄąĘęĮįǪǫŲų˛"  # noqa: RUF001
WIDTHS = {"Claim": 18, "Verdict": 21, "Holds in": 15, "Number": 17, "Published": 17, "Ours": 12}
"""The table's columns, each with its width in hundredths of the line."""
KEY = (
    "A claim holds in so many of its usable seeds; where some are left out, the total stands in "
    "brackets. Ours is the mean, or a label's counts. An arrow shows that the mean misses the "
    "published figure, and on which side. A figure from one run matches when 5% of the seeds meet "
    "it, together with the claim's other such figures (≠ where they do not). * Settings found "
    "afterwards. † Weak evidence. ‡ Not settled."
)

MACROS = r"""% Input this in the preamble. Input in the body, it needs booktabs, and sets the table.
%   \claimstable                       the table
%   \claimvalue{ID}{FIELD}             count, held, usable, interval, verdict, statement
%   \claimvalue[NUMBER]{ID}{FIELD}     mean, sd, meaninterval, published; of one named number
%   \claimvalue[NAME]{ID}{FIELD}       commonest, counts, seeds:LABEL, member:MEMBER; of one label
\DeclareExpandableDocumentCommand{\claimvalue}{O{} m m}{%
  \ifcsname circuitclaims:\detokenize{#2:#1:#3}\endcsname
    \csname circuitclaims:\detokenize{#2:#1:#3}\expandafter\endcsname
  \else\circuitclaimsunknown{\detokenize{[#1]{#2}{#3}}}\fi}%
\protected\def\circuitclaimsunknown#1{\PackageError{circuitclaims}{The results have no #1}%
  {Check the id and the field. A claim with several numbers needs one in brackets.}}%
\def\circuitclaimsset#1#2{\expandafter\gdef\csname circuitclaims:\detokenize{#1}\endcsname{#2}}%
% pdfTeX stops at a letter that it does not know, so it gets the code point instead.
\protected\def\circuitclaimsletter#1#2{\ifdefined\Umathcode#1\else
  \ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\fi\fi}%
\protected\def\circuitclaimswide#1{\ifdefined\Umathcode#1\else{\fontencoding{T1}\selectfont#1}\fi}%
"""
ENDING = r"""\expandafter\ifx\csname @nodocument\endcsname\relax
  \claimstable
\else
  \RequirePackage{booktabs}%
\fi
"""


def latex(results: Results, remarks: Sequence[str]) -> str:
    """The whole file. `remarks` stand above its table."""
    run = results.run
    origin = single_line(f"Written by circuitclaims from a run of {run.date}: {run.command}")
    values = [
        rf"\circuitclaimsset{{{_key(claim.id)}:{_key(name)}:{_key(field)}}}{{{escaped(text)}}}%"
        for claim in results.claims
        for name, field, text in citable_fields(claim)
    ]
    table = [
        r"\gdef\claimstable{\par\medskip\begingroup\footnotesize",
        *map(_paragraph, remarks),
        *_table(results),
        *(_paragraph(text) for claim in results.claims for text in phrases.runs_to_name(claim)),
        _paragraph(KEY),
        r"\endgroup}%",
    ]
    return "\n".join([f"% {origin}", MACROS, *values, *table, ENDING])


def _paragraph(text: str) -> str:
    return rf"\noindent {escaped(text)}\par\smallskip"


def escaped(text: str) -> str:
    """LaTeX that prints this text as written, under any engine and font encoding."""
    letters = "".join(map(_letter, unicodedata.normalize("NFC", single_line(text))))
    return re.sub(r"-(?=-)|'(?=')|`|,(?=,)", r"{\g<0>}", letters)


def _letter(letter: str) -> str:
    form, _, code = unicodedata.decomposition(letter).partition(" ")
    if letter in '\\{}_^~"':
        # In LaTeX's default encoding, only the typewriter font has these.
        return rf"\texttt{{\char{ord(letter)}}}"
    if letter in "%$&#":
        return f"\\{letter}"
    if letter in MATH:
        return rf"\ensuremath{{{{{MATH[letter]}}}}}"
    if letter in GREEK:
        name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
        return rf"\ensuremath{{\{name.title() if letter.isupper() else name.lower()}}}"
    if form in ("<sub>", "<super>") and " " not in code:
        return rf"\text{form[1:-1]}script{{{_letter(chr(int(code, 16)))}}}"
    if letter in ONLY_IN_T1:
        return rf"\circuitclaimswide{{{letter}}}"
    return letter if letter.isascii() else rf"\circuitclaimsletter{{{letter}}}{{{ord(letter):04X}}}"


def _key(text: str) -> str:
    """An id or a name, as an author types it in a macro's argument."""
    return re.sub(r"[\\%#{}^]", r"\\\g<0>", single_line(text))


def _table(results: Results) -> Iterator[str]:
    """A stack of tabulars, since one cannot span pages, and longtable fails in two columns."""
    pieces = [[r"\toprule", " & ".join(WIDTHS) + r" \\ \midrule"]]
    for study in summary.studies(results.claims):
        above = [_across(rf"\bfseries{{}}{escaped(phrases.title(study.source))}")]
        for claims in (claim.results for claim in study.claims):
            name = claims[0].name
            above.append(
                _across(rf"\texttt{{{escaped(name)}}} \itshape{{}}{escaped(claims[0].statement)}")
            )
            for claim in claims:
                pieces.append([*above, *_rows(claim)])
                above = []
    pieces[-1].append(r"\bottomrule")
    columns = "".join(rf"p{{{width / 100}\linewidth}}@{{}}" for width in WIDTHS.values())
    for piece in pieces:
        yield from [rf"\hbox{{\begin{{tabular}}{{@{{}}{columns}}}", *piece]
        yield r"\end{tabular}}\nointerlineskip\penalty0\relax"
    yield r"\medskip"


def _across(text: str) -> str:
    span = rf"\multicolumn{{{len(WIDTHS)}}}{{@{{}}p{{\linewidth}}@{{}}}}"
    return rf"\addlinespace{span}{{\raggedright{text}}} \tabularnewline"


def _rows(claim: ClaimResult) -> Iterator[str]:
    start = [claim.id.removeprefix(claim.name), _verdict(claim), _holds_in(claim)]
    for line in shown_values(claim) or [Comparison("", "", "", "")]:
        name = named(line.name, "").replace("_", " ")
        texts = [*start, name, with_minus_signs(line.published), _ours(claim, line)]
        first, *rest = map(escaped, texts)
        cells = [first.replace("+", r"+\allowbreak{}"), *rest]
        yield " & ".join(rf"\raggedright{{}}{cell}" for cell in cells) + r" \tabularnewline"
        start = ["", "", ""]


def _verdict(claim: ClaimResult) -> str:
    """The verdict, with the marks that `KEY` explains."""
    marks = {"*": claim.afterwards, "†": claim.weak_evidence, "‡": claim.settled is False}
    verdict = VERDICTS[claim.verdict].lower() + "".join(mark for mark in marks if marks[mark])
    return f"{verdict}, {MOVES['regressed'].brief}" if claim.regressed else verdict


def _holds_in(claim: ClaimResult) -> str:
    if not claim.judged:
        return ""
    total = str(len(claim.seeds)) if claim.usable < len(claim.seeds) else ""
    return with_aside(f"{claim.held} of {claim.usable}", total)


def _ours(claim: ClaimResult, line: Comparison) -> str:
    if line.name in claim.counts or not line.ours:
        return line.ours
    mark = SIDES[line.side].mark if line.side else ""
    return f"{with_minus_signs(citable_mean(claim, line.name))} {mark}"
