"""Draw the gallery's figures again, by running the commands on its page."""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parent.parent
ENTRY = re.compile(r"```sh\nppjax (.*?)\n```\n\n!\[.*?\]\(figures/gallery/(\w+)/(\w+\.png)\)", re.DOTALL)


def draw(tables: Path, only: list[str]) -> None:
    for command, preset, figure in ENTRY.findall((DOCS / "gallery.md").read_text(encoding="utf-8")):
        if only and preset not in only:
            continue
        arguments = [
            word.replace("data=", f"data={tables.resolve()}/") for word in shlex.split(command.replace("\\\n", ""))
        ]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-m", "ppjax", *arguments], cwd=folder, check=True)
            (kept := DOCS / "figures/gallery" / preset / figure).parent.mkdir(parents=True, exist_ok=True)
            Image.open(Path(folder, preset, figure)).convert("RGB").quantize().save(kept, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder with adult.csv and cs-training.csv")
    parser.add_argument("only", nargs="*", help="presets; by default all")
    draw(**vars(parser.parse_args()))
