"""From results to the HTML page."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from circuitclaims.judge.band import LONE_VALUE
from circuitclaims.judge.results import Citation, ClaimResult, Results, RunInfo, largest_move_first
from circuitclaims.judge.sensitivity import fits_by_study, survivals_for
from circuitclaims.judge.sweep import Sweep
from circuitclaims.report import plots, settings, wording
from circuitclaims.report import sweep as sweep_view
from circuitclaims.report.afterwards import findings
from circuitclaims.report.terminal import about_files, alarms, caveats, moves_table

VERDICTS = {
    "replicated": "Replicated",
    "seed-dependent": "Seed-dependent",
    "not-replicated": "Not replicated",
    "inconclusive": "Inconclusive",
    "error": "Error",
    "not-run": "Not run",
}

Key = TypeVar("Key")


@dataclass(frozen=True)
class Study:
    source: Citation
    claims: list[ClaimResult]

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(str(claim.verdict) for claim in self.claims if not claim.afterwards)
        return {verdict: found[verdict] for verdict in VERDICTS if found[verdict]}

    @property
    def unsettled(self) -> int:
        return sum(claim.settled is False for claim in self.claims if not claim.afterwards)

    @property
    def by_name(self) -> dict[str, list[ClaimResult]]:
        return _grouped(self.claims, lambda claim: claim.name)


@dataclass(frozen=True)
class Headline:
    title: str
    claims: list[ClaimResult]

    @property
    def effect(self) -> tuple[str, str]:
        """The answer in words, and the verdict whose colour it takes."""
        verdicts = {claim.verdict for claim in self.claims}
        if not all(claim.judged for claim in self.claims):
            return "Not judged", "error"
        if len(verdicts) > 1:
            where = "In some cases" if self.claims[0].parameters else "On some models"
            return where, "seed-dependent"
        (verdict,) = verdicts
        words = {"replicated": "Yes", "seed-dependent": "In some seeds", "not-replicated": "No"}
        return words.get(verdict, VERDICTS[verdict]), verdict

    @property
    def left_out(self) -> int:
        return sum(len(claim.seeds) - claim.usable for claim in self.claims)

    @property
    def doubt(self) -> str:
        doubts = {c.subject: wording.settledness(c) for c in self.claims}
        doubts = {subject: text for subject, text in doubts.items() if text not in ("", "settled")}
        if len(self.claims) == 1:
            return "".join(doubts.values())
        return "; ".join(f"{subject} is {text}" for subject, text in doubts.items())

    @property
    def match(self) -> tuple[str, str]:
        matches = {c.side == "matches" for claim in self.claims for c in wording.comparisons(claim)}
        if not matches:
            published = any(claim.published for claim in self.claims)
            return "Not measured" if published else "No figure", "inconclusive"
        if len(matches) > 1:
            return "Partly", "seed-dependent"
        return ("Yes", "replicated") if True in matches else ("No", "not-replicated")


def report_page(results: Results, sweep: Sweep | None = None) -> str:
    claims = results.claims
    by_source = _grouped(claims, lambda claim: claim.citation.title)
    studies = [Study(group[0].citation, group) for group in by_source.values()]
    headlined = (claim for claim in claims if claim.headline and not claim.afterwards)
    headlines = _grouped(headlined, lambda claim: str(claim.headline))
    return _render(
        "report.html.jinja",
        title="Replication report",
        results=results,
        sweep=sweep,
        survivals=survivals_for(results, sweep) if sweep else {},
        studies=sorted(studies, key=lambda study: study.source.extension),
        headlines=[Headline(title, group) for title, group in headlines.items()],
        findings=findings(results),
        alarms=alarms(results),
        caveats=caveats(results),
        moves=moves_table(largest_move_first(claims)),
    )


def notebook_html(results: Results) -> str:
    problems = [*results.run.problems, *about_files(results)]
    return _render("notebook.html.jinja", results=results, problems=problems)


def sweep_page(sweep: Sweep) -> str:
    return _render(
        "sweep.html.jinja",
        title="Sensitivity sweep",
        sweep=sweep,
        run=sweep.run or next((c.results.run for c in sweep.cells if c.results), RunInfo()),
        fits=fits_by_study(sweep),
        studies=sweep_view.studies(sweep),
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
        settings=settings,
        view=sweep_view,
        VERDICTS=VERDICTS,
        LONE_VALUE=LONE_VALUE,
    )
    return environment


def _grouped(
    claims: Iterable[ClaimResult], key: Callable[[ClaimResult], Key]
) -> dict[Key, list[ClaimResult]]:
    groups: dict[Key, list[ClaimResult]] = {}
    for claim in claims:
        groups.setdefault(key(claim), []).append(claim)
    return groups
