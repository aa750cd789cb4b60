"""MkDocs hooks. The pages are written to be read as files in a clone, and these adapt them."""

import logging
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = {"index.md": "README.md"} | {
    name: name
    for pattern in ("CHANGELOG.md", "CONTRIBUTING.md", "examples/*.py")
    for name in (path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern))
}
"""The site's files that are not under docs/, and where they are."""

log = logging.getLogger("mkdocs.hooks")


def on_files(files, config):
    for name, source in OUTSIDE.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri in OUTSIDE:
        markdown = markdown.replace("](docs/", "](")
    elif "/" not in page.file.src_uri:
        markdown = markdown.replace("](../README.md", "](index.md").replace("](../", "](")
    # GitHub needs a bar in a table's code escaped, and Python-Markdown would show the backslash.
    return re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), markdown)


def on_post_page(output, page, **_):
    """A warning fails a strict build."""
    for address in re.findall(r"<(?!a )\w+ [^>]*(?:src|href)=\"((?:https?:)?//[^\"]+)", output):
        log.warning("%s loads %s from another host", page.file.src_uri, address)
