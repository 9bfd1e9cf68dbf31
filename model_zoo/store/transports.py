"""Three ways to fetch a file: from a folder, a web server or Hugging Face."""

import dataclasses
import hashlib
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from circuitclaims.common.errors import InputError, one_line

if TYPE_CHECKING:
    from huggingface_hub import HfUri

ATTEMPTS = 3
SECONDS_OF_SILENCE = 10.0
SECONDS_BEFORE_RETRY = 0.5
LONGEST_WAIT = 30
SLOWEST_BYTES_PER_SECOND = 10_000

OnShare = Callable[[float], None]
Fetch = Callable[[str, int], bytes]
"""Gives a file's contents, from its name and the most bytes to accept."""


class Unavailable(Exception):
    """The file was not given."""


class NotFound(Unavailable):
    """The answer was that there is no such file."""


def transport_for(address: str) -> Fetch:
    if address.startswith("hf://"):
        place = on_the_hub(address.replace("/@", "@"))
        if place.path_in_repo and not place.revision:
            raise InputError(f"a mirror is a whole repository, with no folder in it: {address}")
        # With no file to name, all that follows the @ is the revision.
        revision = f"{place.revision or ''}/{place.path_in_repo}".strip("/")
        return partial(_from_hub_mirror, dataclasses.replace(place, revision=revision or None))
    if address.startswith(("http://", "https://")):
        try:
            return partial(_from_web, httpx.URL(address))
        except httpx.InvalidURL as error:
            raise InputError(f"the mirror's address is not a URL: {error}") from error
    if "://" in address:
        scheme = address.partition(":")[0]
        raise InputError(f"a mirror is a folder or an http, https or hf address, not {scheme}")
    return partial(_from_folder, Path(address).expanduser().absolute())


def on_the_hub(address: str) -> "HfUri":
    from huggingface_hub import parse_hf_uri

    try:
        place = parse_hf_uri(address)
    except ValueError as error:
        raise InputError(f"{error} Write hf://[datasets/]owner/repo[@revision][/file]") from error
    if place.is_bucket:
        raise InputError(f"{address} is a bucket; name a repository of models or data sets")
    return place


def fetch_file(address: str, sha256: str, limit: int, on_progress: OnShare) -> bytes:
    """One file by its whole address, on the web or the hub. The caller still checks its hash."""
    if not address.startswith("hf://"):
        return _with_retries(partial(_get, address, limit, on_progress), "it")
    place = on_the_hub(address)
    download = partial(_from_hub, place, place.path_in_repo, limit, on_progress)
    contents = download()
    # The client's cache would keep a damaged copy for ever.
    return (
        contents
        if hashlib.sha256(contents).hexdigest() == sha256
        else download(force_download=True)
    )


def _from_folder(folder: Path, name: str, limit: int) -> bytes:
    try:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise Unavailable(f"{name} is a link that leaves the mirror")
        return _read_at_most(folder / name, limit)
    except FileNotFoundError as error:
        raise NotFound(f"{folder / name} does not exist") from error
    except OSError as error:
        raise Unavailable(one_line(error)) from error


def _from_hub_mirror(place: "HfUri", name: str, limit: int) -> bytes:
    # The zoo keeps these files, so the client's cache need not.
    with tempfile.TemporaryDirectory() as scratch:
        return _from_hub(place, name, limit, lambda share: None, cache_dir=scratch)


def _from_hub(place: "HfUri", name: str, limit: int, on_progress: OnShare, **how: Any) -> bytes:
    """A file through the hub's client, which has its own token, cache, retries and offline mode."""
    from huggingface_hub import hf_hub_download

    with _hub_errors(place.id, name):
        path = hf_hub_download(
            place.id,
            name,
            repo_type=place.type,
            revision=place.revision,
            tqdm_class=_silent_bar(limit, on_progress),
            **how,
        )
        return _read_at_most(Path(path), limit)


def _silent_bar(limit: int, on_progress: OnShare) -> Any:
    """A class of progress bar, through which the hub's client tells of size and progress."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, **given: Any) -> None:
            super().__init__(**given | {"disable": True})
            if (self.total or 0) > limit:
                raise Unavailable(f"the server's file is larger than {limit:,} bytes")

        def update(self, n: float = 1) -> None:
            self.n += n
            on_progress(self.n / self.total if self.total else 0)

    return Bar


@contextmanager
def _hub_errors(repository: str, name: str) -> Iterator[None]:
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        yield
    except RemoteEntryNotFoundError as error:
        raise NotFound(f"{repository} has no {name}") from error
    except Unavailable:
        raise
    except Exception as error:  # The client's network errors share no base class.
        causes = dict.fromkeys(map(one_line, filter(None, [error, error.__cause__])))
        raise Unavailable(" Cause: ".join(causes)) from error


def _read_at_most(path: Path, limit: int) -> bytes:
    if path.stat().st_size > limit:
        raise Unavailable(f"{path.name} is larger than {limit} bytes")
    return path.read_bytes()


def _from_web(base: httpx.URL, name: str, limit: int) -> bytes:
    # `path` would decode %2F and %3F, and so name another address.
    path, mark, query = base.raw_path.partition(b"?")
    url = base.copy_with(raw_path=path.rstrip(b"/") + f"/{name}".encode() + mark + query)
    return _with_retries(partial(_get, url, limit), name)


def _with_retries(get: Callable[[], bytes], name: str) -> bytes:
    asked = 0.0
    for attempt in range(ATTEMPTS):
        time.sleep(max(asked, SECONDS_BEFORE_RETRY * attempt))
        try:
            return get()
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            cause = f"HTTP {status} for {name}"
            if status < 500 and status != httpx.codes.TOO_MANY_REQUESTS:
                raise (NotFound if status == httpx.codes.NOT_FOUND else Unavailable)(
                    cause
                ) from error
            if (asked := _seconds_to_wait(error.response)) > LONGEST_WAIT:
                raise Unavailable(f"{cause}, and the server asks for {asked:.0f} s") from error
        except httpx.HTTPError as error:
            cause = one_line(error)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Unavailable(one_line(error)) from error
    raise Unavailable(f"{cause}, after {ATTEMPTS} attempts")


def _seconds_to_wait(response: httpx.Response) -> float:
    """The wait that `Retry-After` asks for, as a count of seconds or a date."""
    asked = response.headers.get("Retry-After", "0")
    with suppress(ValueError):
        return (
            float(asked)
            if asked.isdigit()
            else parsedate_to_datetime(asked).timestamp() - time.time()
        )
    return 0.0


@cache
def _client() -> httpx.Client:
    try:
        return httpx.Client(follow_redirects=True)
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise Unavailable(
            f"a proxy variable, SSL_CERT_FILE or SSL_CERT_DIR is unusable: {one_line(error)}"
        ) from error


def _get(url: httpx.URL | str, limit: int, on_progress: OnShare = lambda share: None) -> bytes:
    started, body = time.monotonic(), bytearray()
    with _client().stream("GET", url, timeout=SECONDS_OF_SILENCE) as response:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        # That is the size as sent, and compression can make a small file larger.
        promised = 0 if "Content-Encoding" in response.headers else size
        for piece in response.iter_bytes():
            body += piece
            if max(promised, len(body)) > limit:
                raise Unavailable(f"the server's file is larger than {limit:,} bytes")
            on_progress(response.num_bytes_downloaded / size if size else 0)
            # A trickle would never trip the timeout, which starts again at every byte.
            allowed = 2 * SECONDS_OF_SILENCE + len(body) / SLOWEST_BYTES_PER_SECOND
            if time.monotonic() - started > allowed:
                raise httpx.ReadTimeout("the server is too slow")
    return bytes(body)
