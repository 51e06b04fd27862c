"""MkDocs hooks. mkdocs.yml names this file."""

import posixpath
import re

from mkdocs.structure.pages import Page


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Replaces each link to a file outside docs/ by its path, since the site has no such file."""
    folder = posixpath.join("docs", posixpath.dirname(page.file.src_uri))

    def replace(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(folder, link[2]))
        if path.startswith("docs/"):
            return link[0]
        return f"`{path}`" if path.endswith(link[1].strip("`")) else f"{link[1]} (`{path}`)"

    return re.sub(r"\[([^]]+)\]\((\.\./[^)]*)\)", replace, markdown)
