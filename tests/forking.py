"""Run many scripts, each in a process of its own, and import their library once.

`python -I forking.py LIBRARY` reads a path from each line, runs that script in a fork, and answers with its
exit status. The parent only ever imports, so no script sees what another has set, compiled or cached.
"""

import gc
import importlib
import os
import runpy
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

PATIENCE = 300  # seconds


def run_and_exit(script):
    """Leaves what the script printed in NAME.out, and the modules that it loaded in NAME.modules."""
    known, status = set(sys.modules), 0
    output = os.open(script.with_suffix(".out"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.alarm(PATIENCE)
    sys.argv = [str(script)]
    try:
        os.chdir(script.parent)
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        script.with_suffix(".modules").write_text(
            "\n".join(each for each in sys.modules if each not in known)
        )
        os._exit(status if isinstance(status, int) else 1)


def preload(names):
    """Libraries import much of themselves on first use, which would cost more than the scripts do."""
    for name in names:
        if name.partition(".")[0] != "conformance":
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                importlib.import_module(name)
    gc.freeze()  # a collection in the child would copy every page


def serve(library):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the end of its input stops it
    preload([library])
    for line in sys.stdin:
        script = Path(line.rstrip("\n"))
        if not (child := os.fork()):
            run_and_exit(script)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(FileNotFoundError):
            preload(script.with_suffix(".modules").read_text().split())
        print(status, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
