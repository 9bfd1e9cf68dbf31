"""From version 1 of results.json and sweep.json to version 2. No other code knows of version 1."""

from typing import Any

from circuitclaims.model_zoo.settings import MEANINGS

Json = dict[str, Any]

OVERRIDES_FIRST = "put the overrides into the recipe, then: "


def upgraded(stored: Json) -> Json:
    """The contents of either file as version 2, with what an earlier release left unsaid."""
    if stored["format"] > 1:
        return stored
    models = {name: _source(model) for name, model in stored.get("models", {}).items()}
    both = stored | {"format": 2, "models": models}
    if "cells" not in stored:
        claims = list(map(_claim, stored["claims"]))
        return both | {"claims": claims, "run": _run(stored.get("run", {}))}
    cells = list(map(_cell, stored["cells"]))
    # The first release's sweeps describe the run only within their cells.
    of_a_cell: Json = next((cell["results"]["run"] for cell in cells if cell.get("results")), {})
    return both | {"cells": cells, "run": stored.get("run") or of_a_cell | {"overrides": []}}


def _run(run: Json) -> Json:
    """The run, with a command that repeats a recording's measurement and records nothing."""
    command = run.get("command", "")
    has_seeds = "--zoo-seeds" in command or "--zoo-checkpoint" in command
    seeds = "" if has_seeds else " --zoo-seeds=baseline"
    return run | {"command": command.replace(" --claims-record", seeds)}


def _source(model: Json) -> Json:
    meanings = MEANINGS if "task" in model.get("code", ()) else {}
    return {"meanings": meanings, "unit": model.get("replicate", "seed")} | model


def _claim(claim: Json) -> Json:
    in_words = [{"of": "described", "name": text} for text in claim.get("differences", [])]
    return claim | {
        "unit": claim.get("replicate", "seed"),
        "differing": claim.get("differing", in_words),
        "accept": claim.get("accept", "").removeprefix(OVERRIDES_FIRST),
    }


def _cell(cell: Json) -> Json:
    results = cell.get("results") and upgraded(cell["results"])
    reached = cell.get("reached")
    if reached is None:
        models = results["models"] if results else {}
        reached = [name for name in models if _is_reached(name, models[name], cell["settings"])]
    return cell | {"results": results, "reached": reached}


def _is_reached(name: str, model: Json, settings: Json) -> bool:
    axes = {axis.removeprefix(f"{name}.").replace("-", "_") for axis in settings}
    return not axes.isdisjoint(model.get("overridden", ()))
