"""What a pytest run leaves out of its study, which is a folder, and whether that was by choice."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pytest

from circuitclaims.common.pytest_internals import expression_matches
from circuitclaims.declare.case import Case, cases_of
from circuitclaims.judge.baseline import Baseline
from circuitclaims.plugin.collected import COLLECTED
from circuitclaims.plugin.items import IDS
from circuitclaims.report.words.phrases import claims_among
from circuitclaims.report.words.plain import a_few, plural

WITH_ID = rb"""claim\(\s*(?:id=)?["']%b["']\s*,"""


def omissions(session: pytest.Session, selected: Sequence[Case]) -> str | None:
    """Why the run is partial, if it is."""
    config, ids_of = session.config, session.config.stash[IDS]
    modules = {item.module for item in session.items if isinstance(item, pytest.Function)}
    holders = [*modules, *(v for m in modules for v in vars(m).values() if isinstance(v, type))]
    declared = {c for holder in holders for value in vars(holder).values() for c in cases_of(value)}
    left_out = {i for case in declared for i in ids_of.get(case, [repr(case)])}
    left_out -= set(map(repr, selected))

    files = {Path(module.__file__) for module in modules}
    folders = {item.path.parent for item in session.items if item.get_closest_marker("claim")}
    unread = sorted(file.name for file in _files_of_claims(folders, config) if file not in files)
    found = []
    if left_out:
        claims = plural(claims_among(left_out), "claim")
        found.append(f"{claims} in the files that it ran, wholly or on some models")
    if unread:
        found.append(f"all the claims in {a_few(unread)}")
    return f"It leaves out {', and '.join(found)}." if found else None


def expected_entries(config: pytest.Config, selected: Sequence[Case]) -> dict[str, Path]:
    """The recorded claims that the user has not left out, each with its baseline's path."""
    choice, selected_ids = _Choice(config), set(map(repr, selected))
    beside = {case.file.with_name("baseline.json") for case in selected}
    return {
        claim_id: path
        for path in config.stash[COLLECTED].baselines(config, beside)
        for claim_id, entry in Baseline.read(path).claims.items()
        if claim_id in selected_ids or not choice.leaves_out(claim_id, entry.file, path)
    }


def is_resumed(config: pytest.Config) -> bool:
    """Whether pytest's memory of the last run chooses the tests."""
    return any(config.getoption(name, False) for name in ("lf", "stepwise"))


class _Choice:
    """What the user asked for. A claim that is not selected is either left out or missing."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._collected = config, config.stash[COLLECTED]
        self._made = set[str]().union(*config.stash.get(IDS, {}).values())
        self._folders = self._collected.folders(config)
        self._texts = _files_of_claims(self._folders, config)

    def leaves_out(self, claim_id: str, file_name: str, baseline: Path) -> bool:
        if claim_id in self._made:
            return True
        folders = self._folders if self._config.option.claims_baseline else {baseline.parent}
        homes = self._homes(claim_id, file_name, folders)
        if not self._passes_filters(claim_id, homes):
            return True
        # A file that skips itself, or breaks, was not left out by choice.
        if any(home in self._collected.broken for home in homes):
            return False
        if is_resumed(self._config):
            return True
        return bool(homes) and not any(map(self._was_asked_for, homes))

    def _homes(self, claim_id: str, file_name: str, folders: Collection[Path]) -> list[Path]:
        """The files that may declare it. An entry of an earlier release names none."""
        texts = {file: text for file, text in self._texts.items() if file.parent in folders}
        name = re.escape(claim_id.partition("[")[0].encode())
        declaring = [file for file, text in texts.items() if re.search(WITH_ID % name, text)]
        if file_name:
            recorded = [folder / file_name for folder in folders]
            return [file for file in recorded if file in declaring] or declaring or recorded
        return declaring or [file for file, text in texts.items() if _computes_an_id(text)]

    def _was_asked_for(self, file: Path) -> bool:
        if file in self._collected.files:
            return True
        # A test file that pytest passed over was ignored on purpose.
        is_test_file = file.exists() and any(map(file.match, self._config.getini("python_files")))
        return not is_test_file and self._collected.is_in_a_named_folder(file, self._config)

    def _passes_filters(self, claim_id: str, homes: Sequence[Path]) -> bool:
        """Whether `-k` and `-m` would select it, by what is known of a claim that is gone."""
        option, top = self._config.option, self._config.rootpath
        places = [home.relative_to(top) if home.is_relative_to(top) else home for home in homes]
        names = " ".join([claim_id, "claim", *map(str, places)]).lower()
        has_keywords = expression_matches(option.keyword, lambda word: word.lower() in names)
        return has_keywords and expression_matches(option.markexpr, "claim".__eq__)


def _computes_an_id(text: bytes) -> bool:
    return len(re.findall(WITH_ID % rb"[\w.+-]+", text)) < text.count(b"claim(")


def _files_of_claims(folders: Collection[Path], config: pytest.Config) -> dict[Path, bytes]:
    return {
        file: text
        for folder in folders
        for pattern in config.getini("python_files")
        for file in folder.glob(pattern)
        if b"claim(" in (text := file.read_bytes())
    }
