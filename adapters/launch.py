"""A worker's entry point, run by path in an interpreter that need not have the suite.

python launch.py LIFELINE CHANNEL PROGRESS    # inherited file descriptors
"""

import fcntl
import importlib
import os
import resource
import signal
import sys
import threading
import types

PACKAGE = "_conformance_adapters"


def die_with_parent(lifeline: int) -> None:
    """End our process group when the pipe closes, which it does however the parent ends."""
    if hasattr(fcntl, "F_SETSIG"):
        # Linux sends the signal itself, so this works even while a hung kernel holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    # For other systems, and for a parent that had already gone.
    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    lifeline, channel, progress = map(int, sys.argv[1:])
    for descriptor in lifeline, channel, progress:
        os.set_inheritable(descriptor, False)
    die_with_parent(lifeline)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected here

    # Python put this folder on the path, where its files could shadow a library's imports.
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [folder]
    importlib.import_module(f"{PACKAGE}.serve").serve(channel, progress)


if __name__ == "__main__":
    main()
