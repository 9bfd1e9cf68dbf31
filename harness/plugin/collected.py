"""What pytest's collection met. It runs in every project, so it imports nothing heavy."""

import re
from collections.abc import Iterable
from pathlib import Path

import pytest

# Other tools write files named baseline.json too.
SIGNS_OF_OUR_BASELINE = (rb'"format"\s*:', rb'"claims"\s*:', rb'"usable"\s*:')


class Collected:
    def __init__(self, config: pytest.Config) -> None:
        self._top = config.rootpath
        self.files: set[Path] = set()
        """The files that were collected whole, or that failed to be."""
        self.broken: dict[Path, pytest.CollectReport] = {}
        """The files that raised, or skipped themselves."""
        self._baselines: set[Path] = set()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        path = self._top / report.fspath
        if not report.passed:
            self.broken[path] = report
        if "::" not in report.nodeid and path.is_file():
            self.files.add(path)

    def pytest_collect_file(self, file_path: Path) -> None:
        if file_path.name == "baseline.json":
            self._baselines.add(file_path)

    def folders(self, config: pytest.Config) -> set[Path]:
        """The folders in which pytest looked for claims."""
        named = (path for path in self._baselines if self.is_in_a_named_folder(path, config))
        return {path.parent for path in (*self.files, *named)}

    def baselines(self, config: pytest.Config, also: Iterable[Path] = ()) -> list[Path]:
        """The baselines whose claims the run could be expected to have."""
        if given := config.option.claims_baseline:
            return [config.invocation_params.dir / Path(given).expanduser()]
        beside = (folder / "baseline.json" for folder in self.folders(config))
        return sorted({*also, *filter(_is_ours, beside)})

    @staticmethod
    def is_in_a_named_folder(path: Path, config: pytest.Config) -> bool:
        named = ((config.invocation_params.dir / argument).resolve() for argument in config.args)
        return any(folder in path.resolve().parents for folder in named)


def _is_ours(baseline: Path) -> bool:
    text = baseline.read_bytes() if baseline.is_file() else b""
    return all(re.search(sign, text) for sign in SIGNS_OF_OUR_BASELINE)


COLLECTED = pytest.StashKey[Collected]()
