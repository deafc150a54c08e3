"""Usage: install_from_git.py ENVIRONMENT [PIP_ARGUMENT...]. Installs the working tree there, from a git URL."""

import sys
import tempfile
from pathlib import Path

from test_packaging import run, snapshot
from test_pip import SETTINGS

if __name__ == "__main__":
    environment, *arguments = sys.argv[1:]
    pip = sys.executable, "-m", "pip", "--python", environment
    with tempfile.TemporaryDirectory(prefix="kilncache-origin-") as origin:
        run(*pip, "install", "--no-compile", *SETTINGS, *arguments, f"git+{snapshot(Path(origin)).as_uri()}")
