"""Keep this machine out of what gets shared."""

import getpass
import os
import re
import socket
from contextlib import suppress

from circuitclaims.judge.results import Results, SourceResult

URL = re.compile(r"\b[a-z][a-z0-9+]*://[^\s'\")]+")
FOLDERS = re.compile(
    r"(?<![\w.<)\]…/\\])(?:~?/|[A-Za-z]:\\+)(?:[^\s/\\'\":]+(?: [^\s/\\'\":]+)?[/\\]+)+"
)
TELLING_VARIABLE = re.compile(
    r"^(?:CI_|GITHUB_|GITLAB_|RUNNER_|BUILD|JENKINS_|CIRCLE_|SLURM_)|TOKEN|SECRET|PASSWORD|_KEY$"
)
# Shorter values, such as "true" or "main", would match ordinary words.
SHORTEST_TELLING_VALUE = 8


def without_folders(text: str) -> str:
    """Of an absolute path, only the last name stays."""
    return FOLDERS.sub("…/", text)


def scrub(text: str) -> str:
    """For text that the machine wrote, such as error messages. An author's words are left alone."""
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        is_long_text = len(value) >= SHORTEST_TELLING_VALUE and not value.startswith("/")
        if is_long_text and TELLING_VARIABLE.search(name):
            text = text.replace(value, "(hidden)")
    text = without_folders(URL.sub("(address)", text))
    names = {socket.gethostname(): "(host)"}
    with suppress(KeyError, OSError):
        names[getpass.getuser()] = "(user)"
    for name, stand_in in names.items():
        if len(name) > 1:
            text = re.sub(rf"\b{re.escape(name)}\b", stand_in, text)
    return text


def shareable_source(model: SourceResult) -> SourceResult:
    settings = {
        k: without_folders(v) if isinstance(v, str) else v for k, v in model.settings.items()
    }
    return model.model_copy(update={"settings": settings})


def shareable(results: Results) -> Results:
    copy = results.model_copy(deep=True)
    run = copy.run
    run.command = without_folders(run.command)
    run.overrides = [without_folders(text) for text in run.overrides]
    run.problems = [scrub(text) for text in run.problems]
    run.failures = [scrub(text) for text in run.failures]
    run.warnings = [scrub(text) for text in run.warnings]
    copy.models = {name: shareable_source(model) for name, model in copy.models.items()}
    for claim in copy.claims:
        claim.error = claim.error and scrub(claim.error)
        claim.failure = claim.failure and scrub(claim.failure)
        claim.accept = without_folders(claim.accept)
        claim.note_error = claim.note_error and scrub(claim.note_error)
        claim.history_error = claim.history_error and scrub(claim.history_error)
        claim.differences = [without_folders(text) for text in claim.differences]
        for figure in claim.figures:
            figure.error = figure.error and scrub(figure.error)
    return copy
