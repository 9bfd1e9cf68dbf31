"""Set up a virtual environment if need be, then run the claims or the tests.

    python3 scripts/bootstrap.py claims [pytest options]
    python3 scripts/bootstrap.py tests [pytest options]

The environment is .venv, or the folder that CIRCUITCLAIMS_VENV names.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = Path(os.environ.get("CIRCUITCLAIMS_VENV") or ROOT / ".venv").absolute()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CPU_TORCH = "torch==2.13.0+cpu"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
EXTRAS = {"claims": [], "tests": ["dev"]}


def succeeds(*arguments: str, silent: bool = False) -> bool:
    return subprocess.run([PYTHON, *arguments], cwd=ROOT, capture_output=silent).returncode == 0


def prefer_cpu_torch() -> None:
    """On Linux, plain `torch` is a CUDA build of several gigabytes."""
    if sys.platform != "linux" or shutil.which("nvidia-smi"):
        return
    if succeeds("-m", "pip", "show", "torch", silent=True):
        return
    print("Installing torch's CPU build", flush=True)
    install, index = (
        ("-m", "pip", "install", "--no-deps", "--retries=1"),
        f"--index-url={CPU_INDEX}",
    )
    # The baseline's release comes first, but it has no build for a newer Python.
    choices = ([CPU_TORCH], [CPU_TORCH, index], ["torch<3", index])
    if not any(succeeds(*install, *choice, silent=True) for choice in choices):
        print("It is not available here, so pip will take the default build", flush=True)


def install(*extras: str) -> subprocess.CompletedProcess[str]:
    wanted = f".[{','.join(extras)}]" if extras else "."
    pip = [str(PYTHON), "-m", "pip", "install", "--only-binary=numba,llvmlite", "-e", wanted]
    return subprocess.run(pip, cwd=ROOT, capture_output=True, text=True, errors="replace")


def set_up(what: str) -> None:
    stamp = ENVIRONMENT / f"circuitclaims-{what}.stamp"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not PYTHON.exists() or not succeeds("-m", "pip", "--version", silent=True):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    prefer_cpu_torch()
    print(f"Installing circuitclaims into {ENVIRONMENT}; this takes a few minutes", flush=True)
    # Numba comes months after a new Python, and building it takes a compiler and LLVM.
    if install(*EXTRAS[what], "fast").returncode:
        if (done := install(*EXTRAS[what])).returncode:
            sys.exit(f"{done.stdout[-2000:]}{done.stderr[-4000:]}\nThe installation failed.")
        print("Numba could not be installed here, so training will be slower", flush=True)
    stamp.write_text(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script runs before anything is checked.
        sys.exit(f"circuitclaims needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    if len(sys.argv) < 2 or sys.argv[1] not in EXTRAS:
        sys.exit(__doc__)
    what, *options = sys.argv[1:]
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
