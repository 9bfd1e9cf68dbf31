"""`site`: a static site of several studies' reports."""

import argparse
from pathlib import Path

from circuitclaims.common.errors import InputError
from circuitclaims.common.files import require_writable, write_atomically
from circuitclaims.common.privacy import shareable
from circuitclaims.judge.records.kinds import kind_of
from circuitclaims.judge.records.results import Results
from circuitclaims.report.site import FRONT_PAGE, is_our_page, site_pages

BYTES_OF_THE_HEAD = 1024


def site(arguments: argparse.Namespace) -> int:
    out, paths = arguments.out, list(dict.fromkeys(path.resolve() for path in arguments.results))
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder; name the site's folder first, then the results")
    for path in paths:
        if (kind := kind_of(path)) != "results":
            raise InputError(f"{path} holds a {kind}; a site takes the results.json of runs")
    # Masked again, since an earlier release masked less.
    pages = site_pages([shareable(Results.read(path)) for path in paths], arguments.title)
    ours = set(filter(_is_ours, out.glob("*.html")))
    for path in (out / name for name in pages):
        if (path.exists() or path.is_symlink()) and path not in ours:
            raise InputError(f"{path} is not a page of ours; move it, or name another folder")
    require_writable(out, "the site")
    # The front page comes last, so that it never links to a page that is not there.
    for name, text in reversed(pages.items()):
        write_atomically(out / name, text)
    for path in ours - {out / name for name in pages}:
        path.unlink()
    print(f"Wrote {out / FRONT_PAGE}")
    return 0


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return is_our_page(path.name, file.read(BYTES_OF_THE_HEAD))
