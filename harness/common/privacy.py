"""The one boundary that text crosses on its way into a file that people share.

`shareable` masks every string of a record as it would an error message. A field that must lose
less says so in its type, with `Written`, `Typed` or `Name`.
"""

import getpass
import hashlib
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

from pydantic import BaseModel

T = TypeVar("T")


class Text(Enum):
    MESSAGE = auto()
    TYPED = auto()
    NAME = auto()
    WRITTEN = auto()


Written = Annotated[T, Text.WRITTEN]
"""The type of an author's own words, or a digest. It loses only an address's password."""
Typed = Annotated[T, Text.TYPED]
"""The type of text that loses folders, addresses and secrets. The user's name may be `max`."""
Name = Annotated[T, Text.NAME]
"""The type of a name. It is masked as `Typed` is, and then gains a hash to stay distinct."""

HIDDEN = "(hidden)"
SECRET_OPTION = re.compile(
    r"(?i)token(?!s|iz)|secret|passw|passphrase|credential|(?:^|[_-]|api)(?:key|auth|pat)$"
)
"""Matches the name of an option or an environment variable that holds a secret."""
# Narrower, because in a study a `token` or a `key` is usually the model's.
_SECRET = (
    r"(?i:secret|passw(?:or)?d|passphrase|credentials?|"
    r"(?:api|access|auth|secret|private|hf|hub|wandb)[_-]?(?:token|key))"
)
SECRET_SETTING = re.compile(f"{_SECRET}$")
# Under such a name, a value is hidden if it could be a credential.
MAYBE_SECRET_SETTING = re.compile(r"(?i)(?:token|key|auth|pat|pw|pwd)$")
CREDENTIAL = re.compile(r"(?=.*(?=[a-zA-Z]*[0-9])(?=[0-9]*[a-zA-Z])[a-zA-Z0-9]{10})[\w.~+/=:-]+")
CI_VARIABLE = re.compile(r"^(?:CI_|GITHUB_|GITLAB_|RUNNER_|BUILD|JENKINS_|CIRCLE_|SLURM_)")
# Shorter values, such as "true" or "main", would match ordinary words.
SHORTEST_SECRET, SHORTEST_VARIABLE = 6, 8

# A quote or a bracket may be part of a password, so only those at the very end are left.
_TO_THE_END = r"\S*[^\s'\")\]>,.;]"
_ADDRESS = rf"\b[A-Za-z][A-Za-z0-9+]*://{_TO_THE_END}"
# ada:password@host, and git@host:folder. A label such as 9.9@end:S2 is neither.
_USER = r"(?<![\w.+-])(?=[\d.]*[^\W\d])\w[\w.+-]*"
_LOGIN = rf"{_USER}(?::[^\s@/:,]+@[\w.-]|@[\w-]+(?:\.[\w.-]+:[\w~/]|:(?=\S*[/~])\S)){_TO_THE_END}"
_EMAIL = rf"{_USER}@(?:[\w-]+\.)+[A-Za-z]{{2,}}\b"
_QUERY = rf"(?<=\w\?)[\w-]+={_TO_THE_END}"
# password=x, and 'password': 'x'
_NAMED_SECRET = rf"({_SECRET}(?:=|['\"]?: ))(?!['\"]?\(hidden)(?:'.*?'|[^\s'\"]+)"
_TOKEN = (
    r"\bBearer [\w.~+/=-]{8,}|\beyJ[\w-]{8,}\.[\w.-]{8,}|\bA[KS]IA[A-Z0-9]{16}\b|\bAIza[\w-]{35}"
    r"|\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|wandb_v1_)[\w-]{0,30}[A-Za-z0-9]{20}[\w-]*"
)
# Upper case, lower case and digits together, which no hexadecimal hash has.
_MIXED = re.compile(r"(?<![^\W_])(?=[a-z\d]*[A-Z])(?=[A-Z\d]*[a-z])(?=[A-Za-z]*\d)[A-Za-z\d]{24,}")
_USER_OF_AN_ADDRESS = re.compile(r"(?<=://)(?!git@)[^\s/]+@")

# /, ~ada/, C:\ or \\server, where it does not go on from a word, a tag or an earlier mask
_ROOT = r"(?:(?<![\w.<)\]…*/\\])|(?<=\\[nt]))(?:(?:~\w*)?/+|[A-Za-z]:[/\\]+|\\\\+(?=[\w.$-]{2,}\\))"
_WORD = r"(?:[^\s/\\'\":]|(?<=\w)[':](?=\w))+"
# A folder has up to five words. One with a dot is more likely a file, which a sentence follows.
_FOLDER = rf"(?:{_WORD}(?: {_WORD})?|(?![^\s/\\]*\.){_WORD}(?: {_WORD}){{2,4}})[/\\]+"
# The last name of a path stays, unless it is a user's.
_HOME = r"(?:(?<=/home/)|(?<=\W[Uu]sers\W)|(?<=/scratch/))\w[\w-]*(?!\.?\w)"
_FOLDERS = f"(?:{_ROOT}|/(?=home/|Users/))(?:{_FOLDER})+(?:{_HOME})?"
SECRETS = {re.compile(_NAMED_SECRET): rf"\1{HIDDEN}", re.compile(_TOKEN): HIDDEN}
PLACES = {
    re.compile(_ADDRESS): "(address)",
    re.compile(_LOGIN): "(address)",
    re.compile(_EMAIL): "(address)",
    re.compile(_QUERY): HIDDEN,
    re.compile(_FOLDERS): "…/",
}
_PASSWORD = re.compile(r"(?<=\w:)[^\s@/:,]+(?=@[\w.-])")
# Earlier releases put a hash of the secret here, from which a short one could be guessed.
_HASHED_SECRET = re.compile(rf"^{re.escape(HIDDEN)} \([0-9a-f]{{8}}\)$")


def is_secret(name: object, value: str) -> bool:
    """Whether a setting's value is a secret, by its name and by what it looks like."""
    is_credential = MAYBE_SECRET_SETTING.search(str(name)) and CREDENTIAL.fullmatch(value[:4096])
    return bool(SECRET_SETTING.search(str(name)) or is_credential)


def shareable(data: T, secrets: Iterable[str] = (), *, kind: Text = Text.MESSAGE) -> T:
    """A copy of a record, or of JSON data, without what could identify this machine or its user.

    `secrets` are hidden wherever they occur, as are those in the environment.
    """
    return cast(T, _Masker(secrets).masked(data, kind))


class _Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [text for text in secrets if len(text) >= SHORTEST_SECRET]
        self._secrets += _variables(SECRET_OPTION)
        self._secrets.sort(key=len, reverse=True)
        # The start of a path or an address must stay, for the rest to be masked with it.
        self._about_ci = [v for v in _variables(CI_VARIABLE) if not re.match(r"/|\w+:[/\\]", v)]
        self._owners = {socket.gethostname(): "(host)"}
        with suppress(KeyError, OSError):
            self._owners[getpass.getuser()] = "(user)"
        # A large sweep repeats the same few strings a million times.
        self._masked_text = cache(self._mask_text)

    def masked(self, data: Any, kind: Text) -> Any:
        if isinstance(data, str) and not isinstance(data, Enum):
            return self._masked_text(data, kind)
        if isinstance(data, BaseModel):
            kinds = _kinds_of(type(data)).items()
            return data.model_copy(update={n: self.masked(getattr(data, n), k) for n, k in kinds})
        if isinstance(data, list | tuple):
            return type(data)(self.masked(item, kind) for item in data)
        if isinstance(data, dict):
            return dict(self._masked_item(name, value, kind) for name, value in data.items())
        return data

    def _masked_item(self, name: Any, value: Any, kind: Text) -> tuple[Any, Any]:
        if kind is Text.WRITTEN:
            return self.masked(name, kind), self.masked(value, kind)
        return self.masked(name, Text.NAME), self.masked(_hidden(name, value), kind)

    def _mask_text(self, whole: str, kind: Text) -> str:
        if kind is Text.WRITTEN:
            return _USER_OF_AN_ADDRESS.sub("", whole)
        public = _HASHED_SECRET.sub(HIDDEN, whole)
        for secret in self._secrets + (self._about_ci if kind is Text.MESSAGE else []):
            public = public.replace(secret, HIDDEN)
        text = _without_secrets(_replaced(public, PLACES))
        if kind is not Text.MESSAGE:
            # The hash must give no secret away, so it is of the text without them.
            public = _without_secrets(public)
            is_changed = kind is Text.NAME and text != public
            return _told_apart(text, _PASSWORD.sub("", public)) if is_changed else text
        for owner, stand_in in self._owners.items():
            text = re.sub(rf"\b{re.escape(owner)}\b", stand_in, text) if owner[1:] else text
        return text


@cache
def _kinds_of(record: type[BaseModel]) -> dict[str, Text]:
    """How to mask each field of a record, but for those that hold one of a few fixed words."""
    return {
        name: next((mark for mark in field.metadata if isinstance(mark, Text)), Text.MESSAGE)
        for name, field in record.model_fields.items()
        if Literal not in map(get_origin, (field.annotation, *get_args(field.annotation)))
    }


def _variables(named: re.Pattern[str]) -> list[str]:
    values = (value for name, value in os.environ.items() if named.search(name))
    return sorted((v for v in values if len(v) >= SHORTEST_VARIABLE), key=len, reverse=True)


def _hidden(name: object, value: Any) -> Any:
    if isinstance(value, list):
        return [_hidden(name, item) for item in value]
    return HIDDEN if isinstance(value, str) and is_secret(name, value) else value


def _replaced(text: str, masks: dict[re.Pattern[str], str]) -> str:
    for pattern, stand_in in masks.items():
        text = pattern.sub(stand_in, text)
    return text


def _without_secrets(text: str) -> str:
    def unless_words(match: re.Match[str]) -> str:
        """Hide a random key, and keep a name such as Llama3InstructChatVersion2."""
        in_words = sum(map(len, re.findall("[A-Z]?[a-z]{3,}", match[0])))
        return match[0] if in_words > 0.55 * len(match[0]) else HIDDEN

    return _MIXED.sub(unless_words, _replaced(text, SECRETS))


def _told_apart(masked: str, whole: str) -> str:
    return f"{masked} ({hashlib.sha256(whole.encode(errors='replace')).hexdigest()[:8]})"


@cache
def slow_digest(name: str, value: str) -> str:
    """A digest of a value that may be a password: salted with its name, and slow to compute."""
    salt = os.fsencode(f"circuitclaims ${name}")
    return hashlib.scrypt(os.fsencode(value), salt=salt, n=2**14, r=8, p=1, dklen=16).hex()
