"""The errors that reach a user as one line."""

import re
import traceback
from pathlib import Path

from pydantic import ValidationError

from circuitclaims.common.installed import is_in_a_library_folder

UNPRINTABLE = re.compile("[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x7f-\\x9f\\ud800-\\udfff]")


class InputError(ValueError):
    """Something that the user gave is wrong, and the message says what."""


class TrainingError(RuntimeError):
    """A model could not be trained."""


def visible(text: str) -> str:
    """The text, with control characters and bytes that were not UTF-8 written as escapes."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def first_problem(error: ValidationError) -> str:
    """The first of pydantic's complaints, with the place and the offending value."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    place = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"{place} is missing"
    return f"{place}: {message}, got {repr(problem['input'])[:60]}"


def one_line(error: BaseException) -> str:
    """An exception as one line. Our own errors need no class name."""
    text = visible(" ".join(str(error).split()))
    if isinstance(error, InputError | TrainingError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def with_place(error: BaseException) -> str:
    """One line that ends with the user's last frame, where the traceback cannot be shown."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not {"model_zoo", "harness"} & set(Path(frame.filename).parts[:-1])
        and not is_in_a_library_folder(Path(frame.filename))
    ]
    place = f" (at {Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return one_line(error) + place
