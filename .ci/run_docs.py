"""Run the `python` and `console` blocks of Markdown pages, in the order of the page, each page in an empty folder.

A page's Python blocks share their variables. Each `$ ` line of a console block is a command, which a backslash
continues. Blocks marked `sh` or `text` are shown but not run. The folder has links to examples/ and deploy/.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def program(page: Path) -> str:
    """The page as one Python program, which hands the commands to the shell."""
    steps = []
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            steps.append(text)
        elif language == "console":
            for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.M):
                steps.append(f"__import__('subprocess').run(['bash', '-c', {command!r}], check=True)")
    return "\n".join(steps)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pages", nargs="+", type=Path)
parser.add_argument("--folder", type=Path, help="run each page in a new folder under this one, and keep what it writes")
arguments = parser.parse_args()

for page in arguments.pages:
    print(f"== {page}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.folder or Path(temporary)) / page.stem
        folder.mkdir(parents=True)
        for name in ("examples", "deploy"):
            (folder / name).symlink_to(Path(__file__).resolve().parents[1] / name)
        if subprocess.run([sys.executable, "-u", "-c", program(page)], cwd=folder).returncode:
            sys.exit(f"{page} failed")
