"""Set up a virtual environment if need be, then run the claims or the tests.

    python3 scripts/bootstrap.py claims [pytest options]
    python3 scripts/bootstrap.py tests [pytest options]

The environment is .venv, or the folder that CIRCUITCLAIMS_VENV names.
"""

# So that an older Python gets as far as the message in `main`.
from __future__ import annotations

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = Path(os.environ.get("CIRCUITCLAIMS_VENV") or ROOT / ".venv").absolute()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CPU_TORCH = "torch==2.13.0+cpu"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
EXTRAS = {"claims": [], "tests": ["dev"]}
SECONDS_BETWEEN_LINES = 10
# How pip and uv start the lines that say what they are doing.
STEPS = ("Collecting", "Downloading", "Installing", "Resolved", "Prepared", "Installed")


def succeeds(*arguments: str) -> bool:
    return subprocess.run([PYTHON, *arguments], capture_output=True).returncode == 0


def watch(command: list[str]) -> str | None:
    """Run an installer, and show its latest step now and then. Returns its output if it fails."""
    lines: list[str] = []
    started = time.monotonic()
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        reader = threading.Thread(target=lines.extend, args=[process.stdout])
        reader.start()
        reader.join(SECONDS_BETWEEN_LINES)
        while reader.is_alive():
            latest = next((line for line in lines[::-1] if line.startswith(STEPS)), "Starting")
            print(
                f"  {time.monotonic() - started:.0f} s: {textwrap.shorten(latest, 70)}", flush=True
            )
            reader.join(SECONDS_BETWEEN_LINES)
    return "".join(lines) if process.returncode else None


def install(*arguments: str) -> str | None:
    """Install packages into the environment. Returns None, or what went wrong."""
    uv = ["uv", "pip", "install", f"--python={PYTHON}"]
    # uv is quicker, but it would pass over an index that pip is told to use.
    if shutil.which("uv") and not pip_has_its_own_sources() and watch([*uv, *arguments]) is None:
        return None
    # With pip's five retries, an index that cannot be reached takes minutes to fail.
    pip = [str(PYTHON), "-m", "pip", "install", "--retries=1", "--disable-pip-version-check"]
    # Most modules are never imported, and Python compiles the others as they are.
    return watch([*pip, "--no-compile", *arguments])


def pip_has_its_own_sources() -> bool:
    listed = subprocess.run([PYTHON, "-m", "pip", "config", "list"], capture_output=True).stdout
    return any(word in listed for word in (b"index", b"find-links", b"constraint"))


def prefer_cpu_torch() -> None:
    """Install torch's CPU build on Linux, where plain `torch` is several gigabytes of CUDA."""
    if (
        sys.platform != "linux"
        or shutil.which("nvidia-smi")
        or succeeds("-m", "pip", "show", "torch")
    ):
        return
    print("Installing torch's CPU build", flush=True)
    index = f"--index-url={CPU_INDEX}"
    # The baseline's release comes first, but it has no build for a newer Python.
    choices = ([CPU_TORCH], [CPU_TORCH, index], ["torch<3", index])
    if all(install("--no-deps", *choice) is not None for choice in choices):
        print("It is not available here, so the default build will be installed", flush=True)


def install_project(*extras: str) -> str | None:
    wanted = f".[{','.join(extras)}]" if extras else "."
    return install("--only-binary=numba", "--only-binary=llvmlite", "-e", wanted)


def set_up(what: str) -> None:
    stamp = ENVIRONMENT / f"circuitclaims-{what}.stamp"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not PYTHON.exists() or not succeeds("-m", "pip", "--version"):
        print(f"Making a virtual environment in {ENVIRONMENT}", flush=True)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        # The pip that comes with Python 3.11 takes twice as long to resolve. It will do if need be.
        install("pip>=26")
    prefer_cpu_torch()
    print("Installing circuitclaims, TransformerLens and the libraries they need", flush=True)
    # Numba comes months after a new Python, and building it takes a compiler and LLVM.
    if install_project(*EXTRAS[what], "fast") is not None:
        if (output := install_project(*EXTRAS[what])) is not None:
            sys.exit(f"{output[-6000:]}\nThe installation failed.")
        print("Numba could not be installed here, so training will be slower", flush=True)
    stamp.write_text(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script runs before anything is checked.
        sys.exit(f"circuitclaims needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    if len(sys.argv) < 2 or sys.argv[1] not in EXTRAS:
        sys.exit(__doc__)
    what, *options = sys.argv[1:]
    # Otherwise every process would compile torch again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    set_up(what)
    command = [str(PYTHON), "-m", "pytest", f"{what}/", "-n", "auto", *options]
    os.chdir(ROOT)
    # pytest must get every signal itself, and the time to write its report.
    if os.name == "posix":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
