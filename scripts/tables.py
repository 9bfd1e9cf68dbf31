"""Write the docs' generated tables, from claims/baseline.json, docstrings and `--help`.

Usage: python scripts/tables.py

A table stands between `<!-- NAME -->` and `<!-- end -->`, and the prose around it is left alone.
Single values and the tables of headlines come from `circuitclaims sync`, through scripts/sync.
"""

import inspect
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import circuitclaims
from circuitclaims import Source, evaluate, load_model
from circuitclaims.claims.sources import ADHIKARI, BLOG, EXTENSIONS, GROSS, TWO_HEADS
from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.fit import Fit
from circuitclaims.judge.sensitivity import DECIDED
from circuitclaims.measure import Experiment
from circuitclaims.model_zoo.settings import DEFAULTS, MEANINGS
from circuitclaims.plugin import pytest_addoption
from circuitclaims.plugin.recorded import recorded_results
from circuitclaims.report.words import digits, phrases, plain
from circuitclaims.report.words.vocabulary import VERDICTS

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted((ROOT / "docs").rglob("*.md"))
STUDIES: dict[str, list[Source]] = {
    "Max and min (a blog post)": [BLOG],
    "A proof for max (Gross et al.)": [GROSS],
    "Minimal IOI circuits (Adhikari)": [ADHIKARI],
    "Our extensions": [EXTENSIONS, TWO_HEADS],
}

Rows = Sequence[Sequence[object]]


def recorded() -> tuple[list[ClaimResult], dict[str, ClaimResult]]:
    """The checks as stated, and by their ids the twins on post hoc settings."""
    claims = recorded_results([ROOT / "claims" / "baseline.json"]).claims
    twins = {
        f"{claim.name}[{claim.afterwards.stated[0]}]": claim.replaced(afterwards=None)
        for claim in claims
        if claim.afterwards
    }
    return [claim for claim in claims if not claim.afterwards], twins


def of(claims: Sequence[ClaimResult], *sources: Source) -> list[ClaimResult]:
    return [claim for claim in claims if claim.citation.title in [s.title for s in sources]]


def overview(claims: Sequence[ClaimResult]) -> Rows:
    rows: list[Sequence[object]] = [
        [
            "Study",
            "Claims",
            "Checks",
            *(VERDICTS[verdict] for verdict in DECIDED),
            "Published values that match",
        ]
    ]
    for title, sources in STUDIES.items():
        own = of(claims, *sources)
        counts, fit = Counter(str(claim.verdict) for claim in own), Fit.of(own)
        figures = f"{fit.matched} of {fit.published}" if fit.published else ""
        sizes = len({claim.name for claim in own}), len(own)
        rows.append([title, *sizes, *(counts[verdict] for verdict in DECIDED), figures])
    return rows


def verdicts(claims: Sequence[ClaimResult]) -> Rows:
    ordered = sorted(claims, key=lambda claim: -DECIDED.index(claim.verdict))
    rows = [[f"`{c.id}`", VERDICTS[c.verdict], phrases.counted(c)] for c in ordered]
    return [["Check", "Verdict", "Holds in"], *rows]


def figures(claims: Sequence[ClaimResult], twins: dict[str, ClaimResult], label: str = "") -> Rows:
    """The table of published values. With a `label`, each one's post hoc twin stands beside it."""
    header = [
        "Check",
        "Published",
        "Margin",
        "Our mean",
        "Seeds within the margin",
        *([label, "Seeds within the margin"] if label else []),
    ]
    rows = []
    for claim in claims:
        for name, band in claim.published.items():
            what = f"`{claim.id}`" if name == LONE_VALUE else f"`{claim.id}` {name}"
            row = [what, digits.published_value(band), digits.our_margin(band)]
            for own in [claim, twins.get(claim.id)] if label else [claim]:
                line = phrases.comparisons_by_name(own)[name] if own else None
                bold = "**" if line and line.side != "matches" else ""
                row += [f"{bold}{line.ours}{bold}", line.met_by] if line else ["", ""]
            rows.append(row)
    return [header, *rows]


def arguments(function: Any) -> Rows:
    """The table of a function's arguments, from the `Args:` of its docstring."""
    section = str(inspect.getdoc(function)).partition("Args:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"(?ms)^    (\w+): (.*?)(?=^    \w+: |\Z)", section)
    return [
        ["Argument", "Meaning"],
        *([f"`{name}`", " ".join(text.split())] for name, text in entries),
    ]


def options() -> tuple[Rows, Rows]:
    """The tables of the command line's options, and of those in pytest's configuration."""
    flags, keys = [["Option", "Meaning"]], [["Key", "Meaning"]]

    def addoption(name: str, help: str, **how: Any) -> None:
        value = how.get("metavar") or r"\|".join(how.get("choices", ()))
        form = f"{name}[={value}]" if how.get("nargs") else f"{name}={value}"
        flags.append([f"`{form if value else name}`", help])

    parser = SimpleNamespace(
        getgroup=lambda *_: SimpleNamespace(addoption=addoption),
        addini=lambda name, help, **_: keys.append([f"`{name}`", help]),
    )
    pytest_addoption(cast(Any, parser))
    return flags, keys


def tables() -> dict[str, Rows]:
    stated, twins = recorded()
    post = of([*stated, *twins.values()], BLOG)
    fits = [Fit.of(of(list(claims), BLOG)) for claims in (stated, twins.values())]
    totals = [cell for fit in fits for cell in (f"{fit.matched} of {fit.published}", "")]
    return {
        "settings": [
            ["Setting", "Default", "Meaning"],
            *([f"`{n}`", plain.setting(DEFAULTS[n]), meaning] for n, meaning in MEANINGS.items()),
        ],
        "claim-arguments": arguments(circuitclaims.claim),
        "evaluate": arguments(evaluate),
        "load-model": arguments(load_model),
        "experiment": arguments(Experiment),
        **dict(zip(("options", "configuration"), options(), strict=True)),
        "overview": overview(stated),
        "max-verdicts": verdicts([claim for claim in post if claim.verdict != "replicated"]),
        "max-figures": [
            *figures(of(stated, BLOG), twins, "With LayerNorm"),
            ["Published values that match", "", "", *totals],
        ],
        "proof-verdicts": verdicts(of(stated, GROSS)),
        "proof-figures": figures(of(stated, GROSS), twins),
        "ioi-verdicts": verdicts(of(stated, ADHIKARI)),
        "ioi-figures": figures(of(stated, ADHIKARI), twins, "With clipping"),
        "extension-verdicts": verdicts(of(stated, EXTENSIONS, TWO_HEADS)),
    }


def markdown(rows: Rows) -> str:
    """The rows as a Markdown table, without the columns that are empty."""
    columns = [[*map(str, column)] for column in zip(*rows, strict=True)]
    kept = [[header, "---", *cells] for header, *cells in columns if any(cells)]
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*kept, strict=True))


def rewritten(text: str, by_name: dict[str, Rows]) -> str:
    def fill(block: re.Match[str]) -> str:
        return f"<!-- {block[1]} -->\n{markdown(by_name[block[1]])}<!-- end -->"

    return re.sub(rf"(?s)<!-- ({'|'.join(by_name)}) -->\n.*?<!-- end -->", fill, text)


if __name__ == "__main__":
    made = tables()
    for page in PAGES:
        page.write_text(rewritten(page.read_text("utf-8"), made), "utf-8")
