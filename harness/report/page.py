"""From results to the HTML pages."""

from collections.abc import Iterator
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.records.claim import ClaimResult, largest_move_first
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.judge.sensitivity import fits_by_study
from circuitclaims.report import charts, failures, label_plots, phases, plots, sweep_view
from circuitclaims.report.tables import Table
from circuitclaims.report.words import digits, first_screen, phrases, plain, sentences, summary
from circuitclaims.report.words.afterwards import findings
from circuitclaims.report.words.fields import with_minus_signs
from circuitclaims.report.words.notices import about_files, alarms, caveats, to_supply
from circuitclaims.report.words.vocabulary import MOVES, voice_of

SECTIONS = ("top", "totals", "index", "guide", "methods", "settings")
"""Anchors that a claim of the same name must not take."""
MARKS = {"replicated": "●", "seed-dependent": "◐", "not-replicated": "○", "error": "!"}
NOTEBOOK_HEADER = (
    *("claim", "verdict", "holds in", "95% interval"),
    *("number", "mean", "expected", "published", "remarks"),
)


def report_page(results: Results, sweep: Sweep | None = None, *, site_page: str = "") -> str:
    """The report. `site_page` is its file's name, where it is a page of a site."""
    voice = voice_of(results.claims)
    return render(
        "report.html.jinja",
        title=first_screen.subject(results),
        site_page=site_page,
        is_short=first_screen.is_short(results.claims),
        voice=voice,
        results=results,
        run=results.run,
        sweep=sweep,
        survivals=sweep_view.survivals_for(results, sweep) if sweep else {},
        studies=summary.studies(results.claims),
        units={
            unit for claim in results.claims for unit in (claim.unit, claim.unit_within) if unit
        },
        findings=findings(results),
        meanings={n: text for m in results.models.values() for n, text in m.meanings.items()},
        alarms=alarms(results),
        caveats=caveats(results),
        moves=largest_move_first(results.claims),
    )


def notebook_html(results: Results) -> str:
    problems = [*results.run.problems, *about_files(results)]
    rows = [row for claim in results.claims for row in _notebook_rows(claim)]
    table = Table(NOTEBOOK_HEADER, rows)
    return render("notebook.html.jinja", results=results, problems=problems, table=table)


def _notebook_rows(claim: ClaimResult) -> Iterator[list[str]]:
    """A row for each named value. Only the first has the cells about the whole claim."""
    sample, compared = claim.sample(), phrases.comparisons_by_name(claim)
    holds = phrases.counted(claim) if claim.judged else ""
    whole = [claim.id, claim.verdict, holds, phrases.interval(claim)]
    remarks = "; ".join(filter(None, [*phrases.remarks(claim), claim.error, claim.note_error]))
    if not sample.names:
        yield [*whole, "", "", "", "", remarks]
    for name in sample.names:
        yield [
            *whole,
            "" if name == LONE_VALUE else name,
            phrases.summarised(claim, sample, name, claim.looks),
            str(claim.rule.expect.get(name, "")),
            compared[name].published_and_side if name in compared else "",
            remarks,
        ]
        whole, remarks = ["", "", "", ""], ""


def sweep_page(sweep: Sweep) -> str:
    run = sweep_view.invocation_of(sweep)
    claims = list({claim.id: claim for cell in sweep.cells for claim in cell.claims}.values())
    return render(
        "sweep.html.jinja",
        title=first_screen.subject(Results(complete=True, run=run, claims=claims)),
        site_page="",
        voice=voice_of(claims),
        sweep=sweep,
        run=run,
        caveats=caveats(Results(complete=True, run=run, models=sweep.models, claims=[])),
        fits=fits_by_study(sweep),
        studies=sweep_view.swept_studies(sweep),
    )


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(**context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("circuitclaims.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        # Words
        plain=plain,
        digits=digits,
        phrases=phrases,
        say=sentences,
        summary=summary,
        first_screen=first_screen,
        failures=failures,
        view=sweep_view,
        to_supply=to_supply,
        with_minus_signs=with_minus_signs,
        MOVES=MOVES,
        # Layout
        plots=plots,
        charts=charts,
        label_plots=label_plots,
        phases=phases.phases,
        LONE_VALUE=LONE_VALUE,
        MARKS=MARKS,
        SECTIONS=SECTIONS,
    )
    return environment
