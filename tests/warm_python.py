"""A stand-in for `python` that has already imported torch, which saves seconds for each process.

`serve` imports, and then forks for each caller. `call` hands its files, folder, environment and
signals to that fork, and ends as the fork does. So crashes, pipes and locks are all real, but a
process's parent is not, and nothing that Python reads at its start has any effect. A fork
imports anew the packages that the variable AFRESH names.
"""

import os
import pickle
import signal
import socket
import sys
from contextlib import suppress

MOST_FILES = 200


def call(address, arguments):
    # Beyond the standard three, multiprocessing passes pipes by their numbers.
    numbers = [n for n in range(MOST_FILES) if os.path.exists(f"/dev/fd/{n}")]  # noqa: PTH110
    (server := socket.socket(socket.AF_UNIX)).connect(address)
    socket.send_fds(server, [b"."], numbers)
    server.sendall(pickle.dumps((numbers, arguments, dict(os.environ), os.getcwd())))  # noqa: PTH109
    answers = server.makefile("rb")
    fork = pickle.load(answers)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.kill(fork, number))
    if (status := pickle.load(answers)) < 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def serve(address, executable):
    import gc
    import select
    import weakref

    (listener := socket.socket(socket.AF_UNIX)).bind(address)
    listener.listen()
    print(flush=True)
    import warming

    warming.import_everything()
    gc.freeze()
    # Each fork would unregister all of torch's operators as it ends.
    for finalizer in weakref.finalize._registry:
        finalizer.atexit = False
    sys.executable = executable
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Until the test run closes our input, or dies.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as caller:
            if not os.fork():
                listener.close()
                _supervise(caller)


def _supervise(caller):
    import threading

    def end_with_the_caller():
        caller.recv(1)
        with suppress(ProcessLookupError):
            os.kill(fork, signal.SIGKILL)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    files = socket.recv_fds(caller, 1, MOST_FILES)[1]
    request = pickle.load(caller.makefile("rb"))
    if not (fork := os.fork()):
        os.close(caller.detach())
        _become(files, *request)
    try:
        for file in files:
            os.close(file)
        caller.sendall(pickle.dumps(fork))
        threading.Thread(target=end_with_the_caller, daemon=True).start()
        caller.sendall(pickle.dumps(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])))
    finally:
        os._exit(0)


def _become(files, numbers, arguments, environment, folder):
    import atexit
    import fcntl
    import multiprocessing
    import traceback

    out_of_the_way = [fcntl.fcntl(file, fcntl.F_DUPFD, 2 * MOST_FILES) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(line_buffering=True, encoding=environment.get("PYTHONIOENCODING"))
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[0] = folder
    for name in [
        n for n in sys.modules if n.split(".")[0] in environment.get("AFRESH", "").split()
    ]:
        del sys.modules[name]
    multiprocessing.set_executable(sys.executable)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    status = 0
    try:
        _run([argument for argument in arguments if argument not in ("-u", "-B")])
    except SystemExit as ending:
        status = int(ending.code or 0)
    except BaseException:
        status = 1
        traceback.print_exc()
    finally:
        # Python's own exit would take a second to free what was imported.
        atexit._run_exitfuncs()
        with suppress(ValueError):
            sys.stdout.flush()
        os._exit(status)


def _run(arguments):
    import runpy
    import types

    flag, rest = arguments[0][:2], [*filter(None, [arguments[0][2:]]), *arguments[1:]]
    sys.argv = [flag, *rest[1:]]
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    if flag == "-c":
        exec(rest[0], vars(main))
    else:
        assert flag == "-m", f"{arguments} needs the fixture real_python"
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    role, address, *rest = sys.argv[1:]
    call(address, rest) if role == "call" else serve(address, *rest)
