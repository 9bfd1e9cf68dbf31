"""What was declared: a claim as its author wrote it, before anything is measured."""

from operator import not_
from typing import Protocol

from pydantic import ConfigDict, Field, PositiveInt

from circuitclaims.common.privacy import Name, Written
from circuitclaims.judge.band import Band
from circuitclaims.judge.records.record import Record


class Compared(Record):
    """The setting whose values a claim compares."""

    source: Name[str]
    setting: Name[str]
    values: Name[list[str]]

    def __str__(self) -> str:
        return f"{self.source} over {self.setting} = {', '.join(self.values)}"


class Rule(Record):
    """All that decides a verdict. A baseline entry is stale when this has changed."""

    expect: dict[str, Band] = {}
    given: Name[str | None] = None
    exists: bool = False
    always: bool = Field(default=False, exclude_if=not_)
    chance: float | None = None
    over: Compared | None = Field(default=None, exclude_if=not_)
    history: Name[str] = Field(default="", exclude_if=not_)
    """The steps at which the claim reads curves, as a command line writes them."""


class Citation(Record):
    title: Written[str]
    citation: Written[str] = ""
    about: Written[str] = Field(default="", exclude_if=not_)
    url: Written[str | None] = None
    caveat: Written[str] = ""
    extension: bool = False
    place: Written[str] = ""
    thresholds: Written[str] = ""
    terms: Written[dict[str, str]] = {}


class Afterwards(Record):
    """Marks a result on settings that were chosen with other results in view."""

    label: Written[str]
    stated: Name[list[str]]
    """The names of the original models, beside which the result is shown."""


class Declaration(Record):
    """One claim on one subject, with digests that tell whether it has been edited."""

    model_config = ConfigDict(frozen=True)

    id: Name[str]
    statement: Written[str] = ""
    headline: Written[str | None] = None
    meanings: Written[dict[str, str]] = {}
    """What each named value measures."""
    caveat: Written[str] = ""
    file: Name[str] = ""
    """The name of the file that declares the claim."""
    source: Citation | None = None
    """The write-up that makes the claim."""
    models: Name[list[str]] = []
    """The names of the sources whose models the claim measures."""
    together: PositiveInt = 1
    """How many of a source's runs it measures at once."""
    parameters: Name[dict[str, str | int | float | bool | None]] = {}
    afterwards: Afterwards | None = None
    rule: Rule = Rule()
    published: dict[str, Band] = {}
    given_text: Written[str] = ""
    """The docstring of `given`."""
    own_control: Written[str | None] = None
    """The docstring of `control`. Without one, the control is untrained models."""
    given_code: Written[str | None] = None
    """A digest of the code of `given`."""
    code: Written[str | None] = None
    """A digest of the claim's own code."""
    objects_digest: Written[str | None] = None
    """A digest of the objects that the claim and `given` read, such as a global `Head`."""
    parameter_digest: Written[str | None] = None

    @property
    def name(self) -> str:
        """The id without its subject, as it stands in `@claim`."""
        return self.id.partition("[")[0]

    @property
    def grouping(self) -> str:
        """How it groups a source's runs, as in `in pairs`. Empty if it takes them one by one."""
        if self.together == 1:
            return ""
        return "in pairs" if self.together == 2 else f"in groups of {self.together}"

    @property
    def measured_on(self) -> str:
        """Its models in words, as in `max2 + max3` or `grok over lr = 0.1, 1`."""
        return f"{self.rule.over or ' + '.join(self.models)} {self.grouping}".strip()

    @property
    def subject(self) -> str:
        """The models and parameters, which tell the results of one claim apart."""
        parameters = (f"{name}={value}" for name, value in self.parameters.items())
        return ", ".join([self.measured_on, *parameters])

    @property
    def citation(self) -> Citation:
        return self.source or Citation(title="")


class Posed(Protocol):
    """What a `Declaration` and a baseline's entry both say of their claim."""

    @property
    def rule(self) -> Rule: ...
    @property
    def given_code(self) -> str | None: ...
    @property
    def parameter_digest(self) -> str | None: ...


def asks_otherwise(then: Posed, now: Posed) -> bool:
    """Whether two forms of a claim ask different questions. A digest that one lacks is ignored."""
    digests = (then.given_code, now.given_code), (then.parameter_digest, now.parameter_digest)
    return then.rule != now.rule or any(code_differs(*pair) for pair in digests)


def code_differs(then: str | None, now: str | None) -> bool | None:
    """Whether two digests differ. None if they were made in different ways, or one is lacking."""
    if then is None or now is None or then.rpartition("-")[0] != now.rpartition("-")[0]:
        return None
    return then != now
