"""What a sweep's page says: its axes, its studies, and each claim's curves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circuitclaims.common.grouping import grouped
from circuitclaims.judge.records.claim import ClaimResult
from circuitclaims.judge.records.declaration import Citation
from circuitclaims.judge.records.fit import Fit
from circuitclaims.judge.records.results import Invocation, Results
from circuitclaims.judge.records.sources import SourceResult
from circuitclaims.judge.records.sweep import Cell, Sweep, setting_of
from circuitclaims.judge.sensitivity import (
    StudyFit,
    Survival,
    Trial,
    Unjoinable,
    mismatches,
    survivals,
    trials,
)
from circuitclaims.report import plots
from circuitclaims.report.words import plain, reasons
from circuitclaims.report.words.phrases import meaning
from circuitclaims.report.words.plain import agreeing, joined, plural, up_to

LEAD = (
    "A fit found by search is only a lead: among many settings, some match by "
    "chance. Test it on other seeds, and on values that took no part in the search."
)
OWN_SETTINGS = "the starting settings"
UNKNOWN_SETTING = "A setting of the study's own code."
MOST_NAMED = 6
MOST_RANKED = 10
# More would run off a printed page.
COLUMNS_IN_A_TABLE = 16


class Axis(NamedTuple):
    name: str
    values: list[str]
    meaning: str
    own: dict[str, list[str]]
    """The sources that the axis reaches, by their starting value."""


class Mark(NamedTuple):
    verdict: str
    is_own: bool
    """Whether these are the claim's starting settings, which are no change and do not count."""


class AxisCurve(NamedTuple):
    axis: str
    name: str
    curve: plots.Curve
    lines_left_out: int

    def title(self, claim: ClaimResult) -> str:
        text = meaning(claim, self.name)
        return f"{text}, without {self.lines_left_out} more lines" if self.lines_left_out else text


@dataclass(frozen=True)
class SweptStudy:
    source: Citation
    columns: list[Trial]
    reached: list[Survival]
    unreached: list[ClaimResult]


def survivals_for(results: Results, sweep: Sweep) -> dict[str, Survival]:
    """Each claim's survival, by id. The sweep must have the results' own recipes and claims."""
    if not sweep.complete:
        raise Unjoinable("the sweep did not finish; run its command again to go on")
    if not sweep.models:
        raise Unjoinable("the sweep does not say from which recipes it starts; run it again")
    found = survivals(sweep)
    if not (shared := [(c, found[c.id]) for c in results.claims if c.id in found and c.judged]):
        raise Unjoinable("the sweep has none of the claims that these results judge")
    if causes := reasons.differences(mismatches(results, sweep, shared)):
        raise Unjoinable(
            f"the sweep was made from other code or settings than the results "
            f"({'; '.join(causes[:5])}); run both again"
        )
    return {claim.id: survival.beside(claim) for claim, survival in shared}


def label(cell: Cell | Trial) -> str:
    return cell.label or OWN_SETTINGS


def name_of(trial: Trial) -> str:
    return OWN_SETTINGS if trial.is_own else label(trial)


def swept_studies(sweep: Sweep) -> list[SweptStudy]:
    by_title: dict[str, list[Survival]] = {}
    for survival in survivals(sweep).values():
        by_title.setdefault(survival.claim.citation.title, []).append(survival)
    found = []
    for group in by_title.values():
        reached = [s for s in group if s.is_reached]
        sources = list(dict.fromkeys(name for s in reached for name in s.claim.models))
        unreached = [s.claim for s in group if not s.is_reached]
        found.append(
            SweptStudy(group[0].claim.citation, trials(sweep, sources), reached, unreached)
        )
    return sorted(found, key=lambda study: study.source.extension)


def row(survival: Survival, columns: Sequence[Trial]) -> Iterator[Mark | None]:
    """The mark in each column. None where that gives the claim no models that others do not."""
    by_cell = {
        id(trial.cell): Mark(claim.verdict if claim else "not-run", trial.is_own)
        for trial, claim in survival.outcomes
    }
    return (by_cell.get(id(column.cell)) for column in columns)


def axes(sweep: Sweep) -> list[Axis]:
    found = []
    for axis, values in sweep.axes.items():
        reached = {
            name: (model, setting)
            for cell in sweep.cells
            if axis in cell.settings
            for name, model in _models(cell).items()
            if cell.reaches(name) and (setting := setting_of(axis, name) or "") in model.settings
        }
        meanings = [m.meanings.get(s, UNKNOWN_SETTING) for m, s in reached.values()]
        own: dict[str, list[str]] = {}
        for name, (_, setting) in reached.items():
            if name in sweep.models:
                own.setdefault(plain.setting(sweep.models[name].settings[setting]), []).append(name)
        found.append(Axis(axis, values, " ".join(dict.fromkeys(meanings)), own))
    return found


def curves(survival: Survival) -> Iterator[AxisCurve]:
    """A curve for each numeric setting and value, with a line for each choice of the others."""
    judged = [(trial, claim) for trial, claim in survival.outcomes if claim and claim.judged]
    samples = {id(claim): claim.sample() for _, claim in judged}
    names = dict.fromkeys(name for sample in samples.values() for name in sample.values)
    for axis in dict.fromkeys(axis for trial, _ in judged for axis in trial.settings):
        lines: dict[str, list[tuple[float, ClaimResult]]] = {}
        for trial, claim in sorted(judged, key=lambda pair: not pair[0].is_own):
            if (x := _position(axis, trial.cell, claim)) is not None:
                rest = " ".join(f"{k}={v}" for k, v in trial.settings.items() if k != axis)
                lines.setdefault(rest, []).append((x, claim))
        drawn = [(rest, line) for rest, line in lines.items() if len({x for x, _ in line}) > 1]
        for name in names:
            points = {
                rest: [
                    plots.Point(x, summary.mean, summary.sd, claim.verdict == "replicated")
                    for x, claim in line
                    if (summary := samples[id(claim)].summary(name)).mean is not None
                ]
                for rest, line in drawn[: plots.MOST_LINES]
            }
            if curve := plots.curve(points, survival.claim, name):
                yield AxisCurve(axis, name, curve, len(drawn) - len(points))


def _position(axis: str, cell: Cell, claim: ClaimResult) -> float | None:
    models = _models(cell)
    values = [
        models[name].settings[setting]
        for name in claim.models
        if (setting := setting_of(axis, name) or "") in models[name].settings
    ]
    is_number = values and all(type(value) in (int, float) for value in values)
    return float(values[0]) if is_number and len(set(values)) == 1 else None


def _models(cell: Cell) -> dict[str, SourceResult]:
    return cell.results.models if cell.results else {}


def ranked(study: StudyFit) -> list[tuple[Trial, Fit]]:
    """The settings that fit best, and the starting settings wherever they stand."""
    return [pair for i, pair in enumerate(study.ranking) if i < MOST_RANKED or pair[0].is_own]


def survival_sentence(survival: Survival) -> str:
    kind = "plausible change" if survival.plausible else "change"
    text = f"survives {survival.survived} of {plural(survival.judged, kind)}"
    survived = survival.under("replicated")
    if survived and 2 * len(survived) < survival.judged:
        text += f" ({_listed(survived)})"
    clauses = {
        "fails with": survival.under("not-replicated"),
        "depends on the seed with": survival.under("seed-dependent"),
        "no verdict with": survival.undecided,
    }
    said = (
        f"{how} {'every one' if len(found) == len(survival.changes) > 2 else _listed(found)}"
        for how, found in clauses.items()
        if found
    )
    return "; ".join([text, *said])


def overall(found: Sequence[Survival], verb: str) -> str:
    """How many claims survive all, some or none of the changes that gave a verdict."""
    by_claim = grouped((s for s in found if s.judged), lambda s: s.claim.name).values()
    always = sum(all(s.survived == s.judged for s in own) for own in by_claim)
    never = sum(not any(s.survived for s in own) for own in by_claim)
    counts = {"all": always, "only some": len(by_claim) - always - never, "none": never}
    has_gaps = any(survival.undecided for survival in found)
    changes = "the changes that gave a verdict" if has_gaps else "the changes"
    parts = [
        f"{plural(n, 'claim')} {agreeing(n, verb)} with {which} of {changes}"
        for which, n in counts.items()
        if n
    ]
    return f"{joined(parts)}." if parts else ""


def survival_count(survival: Survival) -> str:
    text = f"{survival.survived} of {survival.judged}"
    return f"{text}, {len(survival.undecided)} unjudged" if survival.undecided else text


def not_survived(claims: Sequence[ClaimResult], by_id: Mapping[str, Survival]) -> str:
    """The settings under which one of these is not shown to replicate, though it can."""
    own = [by_id[claim.id] for claim in claims if claim.id in by_id and by_id[claim.id].is_fragile]
    failed = {name_of(t): t for s in own for t in s.under("not-replicated", "seed-dependent")}
    undecided = {name_of(t): t for s in own for t in s.undecided if name_of(t) not in failed}
    subject = "Not every model survives" if len(claims) > 1 else "It does not survive"
    clauses = {subject: failed, "No verdict with": undecided}
    return " ".join(f"{how} {_listed([*t.values()])}." for how, t in clauses.items() if t)


def invocation_of(sweep: Sweep) -> Invocation:
    """How the sweep was run, with the warnings and omissions that only its cells record."""
    first = next((cell.results.run for cell in sweep.cells if cell.results), Invocation())
    whole = {"partial": first.partial, "warnings": sweep.warnings, "command": sweep.command}
    return sweep.run.replaced(**whole)


def extent(sweep: Sweep) -> str:
    """Under how many choices of settings the claims were tested, and on how many seeds."""
    finished = (cell for cell in sweep.cells if cell.results and cell.results.complete)
    done = sum(any(claim.judged for claim in cell.claims) for cell in finished)
    planned = plural(len(sweep.cells), "choice")
    choices = planned if done == len(sweep.cells) else f"{done} of {planned}"
    return f"{choices} of settings, on {seeds_of(sweep)} each" if done else f"{choices} of settings"


def seeds_of(sweep: Sweep) -> str:
    counts = sorted({len(c.seeds) for cell in sweep.cells for c in cell.claims if c.judged} or {0})
    return up_to(counts[0], counts[-1], "seed")


def fit_summary(study: StudyFit) -> str:
    best, fit = study.best, study.ranking[0][1]
    if not fit.matched:
        return f"No setting matches any of the {plural(fit.published, 'published value')}."
    text = f"The best fit is {fit.matched} of {plural(fit.published, 'published value')}"
    if len(best) == len(study.ranking) > 1:
        return f"{text}, and every setting gives it."
    own = [
        f"; with {name_of(t)} it is {f.matched}" for t, f in study.ranking[len(best) :] if t.is_own
    ]
    tie = "each of " if len(best) > 1 else ""
    return f"{text}, with {tie}{_listed(best)}{''.join(own)}."


def _listed(found: Sequence[Trial]) -> str:
    rest = len(found) - MOST_NAMED
    named = ", ".join(map(name_of, found[:MOST_NAMED]))
    return named + (f" and {rest} more" if rest > 0 else "")
