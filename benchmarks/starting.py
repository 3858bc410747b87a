"""How long the first use takes, with nothing compiled and then with the cache in place."""

import os
import subprocess
import sys
import tempfile
import time

from timing import table

JUDGE = """
import conformance, numpy as np
x = np.random.rand({}, 1000).astype("float32")
conformance.judge("var", x, output=x.var(1), axis=1)
"""
COMMANDS = {
    "conformance --help": ["-m", "conformance", "--help"],
    "import and judge 10×1000": ["-c", JUDGE.format(10)],
    "import and judge 4000×1000": ["-c", JUDGE.format(4000)],
}


def seconds(arguments: list[str], cache: str) -> str:
    start = time.perf_counter()
    environment = os.environ | {"CONFORMANCE_CACHE": cache, "NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.2f} s"


if __name__ == "__main__":
    rows = []
    for name, arguments in COMMANDS.items():
        with tempfile.TemporaryDirectory() as cache:
            rows.append([name, seconds(arguments, cache), seconds(arguments, cache)])
    print("start-up, in a new process\n")
    print(table("command|first time|later", rows))
