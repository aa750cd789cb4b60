"""Run the worked analyses, and put what they print and draw into the manual.

``python -m docs.refresh [NAME ...]`` rewrites the output and the picture of each page in
``docs/analyses``. The sentence to report is left to the author, and the tests check it.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parent
ANALYSES = sorted(page for page in DOCS.glob("analyses/*.md") if page.stem != "index")
OUTPUT = re.compile(r"^```text\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page: Path) -> list[str]:
    """Its Python code."""
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(page: Path) -> list[str]:
    """Run its code in the current folder. Returns the output of each block that prints."""
    namespace, outputs = {"__name__": "__main__"}, []
    for block in blocks(page):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block, page.name, "exec"), namespace)
        if lines := printed.getvalue().splitlines():
            outputs.append("".join(f"{line.rstrip()}\n" for line in lines))
    return outputs


def refresh(page: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with matplotlib.rc_context({"savefig.dpi": 110}):
            outputs = iter(run(page))
        with Image.open(name := f"{page.stem}.png") as picture:
            # A palette makes the file a third of the size.
            small = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
        small.save(DOCS / "images" / name, optimize=True)
    text = OUTPUT.sub(lambda _: f"```text\n{next(outputs)}```", page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for each in ANALYSES:
        if each.stem in sys.argv[1:] or not sys.argv[1:]:
            refresh(each)
