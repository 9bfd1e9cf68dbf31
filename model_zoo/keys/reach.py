"""What a walk through the training code met, besides the code itself."""

from dataclasses import dataclass, field
from pathlib import PurePath

LONGEST_PATH = 1024


@dataclass
class Reach:
    modules: set[str] = field(default_factory=set)
    """The user's own modules."""
    functions: set[str] = field(default_factory=set)
    """The user's own functions, as `function_name` gives them."""
    packages: set[str] = field(default_factory=set)
    """The top-level packages of libraries, and of Python itself."""
    strings: set[str] = field(default_factory=set)
    """The strings in the code and its values that could be a path, or a part of one."""

    def add_string(self, text: str | PurePath) -> None:
        if len(text := str(text)) <= LONGEST_PATH and text.isprintable():
            self.strings.add(text)


def function_name(module: str, qualified_name: str) -> str:
    return f"{module}:{qualified_name}"
