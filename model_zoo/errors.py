"""The errors that reach a user as one line."""

from pydantic import ValidationError


class InputError(ValueError):
    """Something that the user gave is wrong, and the message says what."""


class TrainingError(RuntimeError):
    """A model could not be trained."""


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
    text = " ".join(str(error).split())
    if isinstance(error, InputError | TrainingError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
