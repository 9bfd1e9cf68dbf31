"""A static site: a front page with each study's answers, and each study's report behind it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation
from circuitclaims.judge.records.observations import FigureResult
from circuitclaims.judge.records.results import Results
from circuitclaims.report.page import render, report_page
from circuitclaims.report.words import first_screen, summary
from circuitclaims.report.words.first_screen import Headline
from circuitclaims.report.words.notices import alarms, shortfalls
from circuitclaims.report.words.plain import joined, plural
from circuitclaims.report.words.vocabulary import Voice, is_anothers, voice_of

FRONT_PAGE = "index.html"
LONGEST_NAME = 48


class Entry(NamedTuple):
    """One write-up on the front page, or one study of the author's own."""

    page: str
    source: Citation
    tally: str
    """How many of its claims have each verdict."""
    outcomes: str
    headlines: list[Headline]
    is_a_selection: bool
    picture: FigureResult | None
    warnings: list[str]


def site_pages(runs: Sequence[Results], title: str) -> dict[str, str]:
    """Each page of the site, by its file's name."""
    by_name: dict[str, Results] = {}
    for results in runs:
        by_name[_free_name(first_screen.subject(results), {FRONT_PAGE, *by_name})] = results
    entries = [entry for name, results in by_name.items() for entry in _entries(name, results)]
    entries.sort(key=lambda entry: entry.source.extension)
    claims = [claim for results in runs for claim in results.claims]
    voice = voice_of(claims)
    usual = "Do these findings hold?" if voice.is_replication else "Results"
    front = render(
        "site.html.jinja",
        title=title or usual,
        site_page=FRONT_PAGE,
        voice=voice,
        entries=entries,
        claims=claims,
        total=_total(runs, voice),
        write_ups=sum(not entry.source.extension for entry in entries),
        dates=sorted({results.run.date for results in runs} - {""}),
    )
    reports = {name: report_page(results, site_page=name) for name, results in by_name.items()}
    return {FRONT_PAGE: front} | reports


def is_our_page(name: str, contents: bytes) -> bool:
    """Whether `site_pages` wrote this file, under this name. A copy of a page is its owner's."""
    return f'<meta name="generator" content="circuitclaims site: {name}">'.encode() in contents


def _total(runs: Sequence[Results], voice: Voice) -> str:
    """How many claims have each verdict, in all. Our own count only on a site with no write-up."""
    # Two studies may give a claim the same name, so each is counted by itself.
    counted = [
        [claim for claim in results.claims if is_anothers(claim) or not voice.is_replication]
        for results in runs
    ]
    counts = sum((Counter(summary.verdict_counts(claims)) for claims in counted), Counter[str]())
    everything = list(chain(*counted))
    return joined([summary.outcome(v, n, voice, everything) for v, n in counts.most_common()])


def _free_name(subject: str, taken: set[str]) -> str:
    plain = unicodedata.normalize("NFKD", subject).encode("ascii", "ignore").decode().lower()
    stem = re.sub(r"[^a-z0-9]+", "-", plain)[:LONGEST_NAME].strip("-") or "study"
    names = chain([f"{stem}.html"], (f"{stem}-{number}.html" for number in count(2)))
    return next(name for name in names if name not in taken)


def _entries(page: str, results: Results) -> Iterator[Entry]:
    """An entry for each write-up. A report with at most one is a single entry."""
    write_ups = [s for s in summary.studies(results.claims) if is_anothers(s.results[0])]
    if len(write_ups) > 1:
        for study in write_ups:
            yield _entry(page, study.source, study.results, results)
        return
    main = first_screen.main_studies(results.claims)
    source = main[0].source if len(main) == 1 else Citation(title="", extension=True)
    title = source.title if write_ups else first_screen.subject(results)
    yield _entry(page, source.replaced(title=title), results.claims, results)


def _entry(page: str, source: Citation, claims: list[ClaimResult], results: Results) -> Entry:
    headlines = first_screen.shown(claims)
    headlines.sort(key=lambda headline: not is_anothers(headline.first))
    first = [result for headline in headlines for result in headline.results]
    pictures = (plot for result in [*first, *claims] for plot in result.figures if plot.png)
    warnings = [*alarms(results), *shortfalls(results)]
    if regressed := {claim.name for claim in claims if claim.regressed}:
        warnings.append(f"{plural(len(regressed), 'claim')} regressed from the recorded run.")
    voice, theirs = voice_of(claims), list(filter(is_anothers, claims))
    tally, outcomes = summary.outcomes(theirs or claims, voice), first_screen.opening(claims, voice)
    return Entry(
        page=page,
        source=source,
        tally=tally,
        outcomes=outcomes,
        headlines=headlines,
        is_a_selection=0 < len(headlines) < len(summary.claims_in(claims)),
        picture=next(pictures, None),
        warnings=warnings,
    )
