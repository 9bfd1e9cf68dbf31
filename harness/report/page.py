"""From results to the HTML pages."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.records.claim import largest_move_first
from circuitclaims.judge.records.results import Results
from circuitclaims.judge.records.sweep import Sweep
from circuitclaims.judge.sensitivity import fits_by_study
from circuitclaims.report import (
    failures,
    label_plots,
    phases,
    plots,
    sentences,
    summary,
    sweep_view,
    wording,
)
from circuitclaims.report.afterwards import findings
from circuitclaims.report.notices import about_files, alarms, caveats, to_supply
from circuitclaims.report.voice import voice_of

SECTIONS = ("top", "totals", "index", "guide", "methods", "settings")
"""Anchors that a claim of the same name must not take."""
MARKS = {"replicated": "●", "seed-dependent": "◐", "not-replicated": "○", "error": "!"}


def report_page(results: Results, sweep: Sweep | None = None) -> str:
    voice = voice_of(results.claims)
    return _render(
        "report.html.jinja",
        title=results.run.title or voice.title,
        voice=voice,
        results=results,
        run=results.run,
        sweep=sweep,
        survivals=sweep_view.survivals_for(results, sweep) if sweep else {},
        studies=summary.studies(results.claims),
        findings=findings(results),
        meanings={n: text for m in results.models.values() for n, text in m.meanings.items()},
        alarms=alarms(results),
        caveats=caveats(results),
        moves=largest_move_first(results.claims),
    )


def notebook_html(results: Results) -> str:
    problems = [*results.run.problems, *about_files(results)]
    return _render("notebook.html.jinja", results=results, problems=problems)


def sweep_page(sweep: Sweep) -> str:
    run = sweep_view.run_of(sweep)
    return _render(
        "sweep.html.jinja",
        title=f"{run.title}: what it depends on" if run.title else "What the results depend on",
        voice=voice_of(claim for cell in sweep.cells for claim in cell.claims),
        sweep=sweep,
        run=run,
        caveats=caveats(Results(complete=True, run=run, models=sweep.models, claims=[])),
        fits=fits_by_study(sweep),
        studies=sweep_view.swept_studies(sweep),
    )


def _render(template: str, **context: object) -> str:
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
        wording=wording,
        plots=plots,
        label_plots=label_plots,
        phases=phases.phases,
        view=sweep_view,
        failures=failures,
        say=sentences,
        summary=summary,
        to_supply=to_supply,
        LONE_VALUE=LONE_VALUE,
        MARKS=MARKS,
        SECTIONS=SECTIONS,
    )
    return environment
