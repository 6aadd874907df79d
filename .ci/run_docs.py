"""Run the `python` and `console` blocks of Markdown pages, in order, in one empty folder.

A page's Python blocks share a process. Each `$ ` line of a console block is a command. Blocks marked
`sh` or `text` are shown but not run.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    (Path(folder) / "deploy").symlink_to(Path("deploy").resolve())
    for page in sys.argv[1:]:
        print(f"== {page}", flush=True)
        blocks = re.findall(r"^```(\w+)\n(.*?)^```", Path(page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
        if code := "\n".join(text for language, text in blocks if language == "python"):
            subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
        shell = "\n".join(text for language, text in blocks if language == "console")
        for command in re.findall(r"^\$ (.*)", shell, re.MULTILINE):
            subprocess.run(["bash", "-c", command], cwd=folder, check=True)
