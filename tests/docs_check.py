"""Every command and snippet in the README and the docs runs: make docs-check"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pages
import pytest


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.stem)
def test_the_page_runs(page, tmp_path):
    shutil.copytree(pages.ROOT / "examples", tmp_path / "examples")
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_DRY_RUN": "1",  # no page may change this environment
    }
    ran = subprocess.run(
        [sys.executable, pages.__file__, page],
        cwd=tmp_path,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        timeout=600,
    )
    if ran.returncode:
        pytest.fail(f"{page.name} fails in the last block that its output names.", pytrace=False)
