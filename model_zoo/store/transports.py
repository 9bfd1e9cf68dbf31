"""Three ways to fetch a file: from a folder, a web server or Hugging Face."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from pathlib import Path

import httpx

from circuitclaims.model_zoo.errors import InputError, one_line

ATTEMPTS = 3
SECONDS_OF_SILENCE = 10.0
SECONDS_BEFORE_RETRY = 0.5
LONGEST_WAIT = 30
SLOWEST_BYTES_PER_SECOND = 10_000
HUB_FILE = r"hf://([\w.-]+/[\w.-]+)(?:@([^/\s]+))?/(.+)"

OnProgress = Callable[[float], None]
Fetch = Callable[[str, int], bytes]
"""Takes a file's name and the most bytes to accept."""


class Unavailable(Exception):
    """The file was not given."""


class NotFound(Unavailable):
    """The answer was that there is no such file."""


def transport_for(address: str) -> Fetch:
    if address.startswith("hf://"):
        match = re.fullmatch(r"hf://([\w.-]+/[\w.-]+)/?(?:@(\S+))?", address)
        if not match:
            raise InputError(
                f"write a Hugging Face mirror as hf://owner/repo[@revision]: {address}"
            )
        return partial(_from_hub, match[1], match[2])
    if address.startswith(("http://", "https://")):
        try:
            return partial(_from_web, httpx.URL(address))
        except httpx.InvalidURL as error:
            raise InputError(f"the mirror's address is not a URL: {error}") from error
    if "://" in address:
        scheme = address.partition(":")[0]
        raise InputError(f"a mirror is a folder or an http, https or hf address, not {scheme}")
    return partial(_from_folder, Path(address).expanduser().absolute())


def fetch_file(address: str, limit: int, on_progress: OnProgress) -> bytes:
    """One file by its whole address, on the web or the hub."""
    if not (match := re.fullmatch(HUB_FILE, address)):
        return _with_retries(partial(_get, address, limit, on_progress), "it")
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    repository, revision, name = match.groups()
    with _hub_errors(repository, name):
        url = hf_hub_url(repository, name, revision=revision)
        # For the client's own account of a gated or missing repository.
        get_hf_file_metadata(url)
    return _with_retries(partial(_get, url, limit, on_progress, build_hf_headers()), name)


def _from_folder(folder: Path, name: str, limit: int) -> bytes:
    try:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise Unavailable(f"{name} is a link that leaves the mirror")
        return _read_at_most(folder / name, limit)
    except FileNotFoundError as error:
        raise NotFound(f"{folder / name} does not exist") from error
    except OSError as error:
        raise Unavailable(one_line(error)) from error


def _from_hub(repository: str, revision: str | None, name: str, limit: int) -> bytes:
    from huggingface_hub import hf_hub_download

    # The client has its own timeouts and retries. A fresh cache cannot keep a bad copy.
    with tempfile.TemporaryDirectory() as scratch, _hub_errors(repository, name):
        path = hf_hub_download(repository, name, revision=revision, cache_dir=scratch)
        return _read_at_most(Path(path), limit)


@contextmanager
def _hub_errors(repository: str, name: str) -> Iterator[None]:
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        yield
    except RemoteEntryNotFoundError as error:
        raise NotFound(f"{repository} has no {name}") from error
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
    """`Retry-After` is a count of seconds, or a date."""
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


def _get(
    url: httpx.URL | str,
    limit: int,
    on_progress: OnProgress = lambda share: None,
    headers: Mapping[str, str] | None = None,
) -> bytes:
    started, body = time.monotonic(), bytearray()
    with _client().stream("GET", url, headers=headers, timeout=SECONDS_OF_SILENCE) as response:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        for piece in response.iter_bytes():
            body += piece
            if max(size, len(body)) > limit:
                raise Unavailable(f"the server's file is larger than {limit:,} bytes")
            on_progress(response.num_bytes_downloaded / size if size else 0)
            # A trickle would never trip the timeout, which starts again at every byte.
            allowed = 2 * SECONDS_OF_SILENCE + len(body) / SLOWEST_BYTES_PER_SECOND
            if time.monotonic() - started > allowed:
                raise httpx.ReadTimeout("the server is too slow")
    return bytes(body)
