"""Prints what an index sent, so that no part of it is hidden or can pose as Perdure's words."""

from rich.text import Text

from perdure.agent.skills import document
from perdure.channels.chat.quoting import visible
from perdure.cli.render.output import out, print_table, warn
from perdure.core.labels import one_line
from perdure.extras.skill_search.index import SkillMatches, site_of
from perdure.extras.skill_search.preview import FileView, Preview

_DIFFERENCE_STYLES = {"+": "green", "-": "red", "@": "dim", " ": ""}


def print_result(result: SkillMatches) -> None:
    rows = (
        (each.name, site_of(each.index), visible(one_line(each.description, 200)))
        for each in result.skills
    )
    if result.searched:
        empty = f"No skill matches in {', '.join(map(site_of, result.searched))}."
        print_table(("Skill", "Index", ""), rows, empty=empty)
    for index, count in result.skipped.items():
        warn(f"Invalid or repeated entries of {index} were left out: {count}.")
    for each in result.failed:
        warn(visible(f"{each.index} was not searched. {each.problem}"))


def print_file(name: str, text: str) -> None:
    out.print(Text(visible(name), "bold"))
    lines = visible(text).removesuffix("\n").split("\n")
    out.print(Text("\n".join(f"│ {line}" for line in lines)))


def print_preview(preview: Preview) -> None:
    """The facts come last, where a long SKILL.md cannot push them off the screen."""
    print_file(document.FILE, preview.text)
    if preview.difference:
        out.print("\nDifference from your installed skill", style="bold")
        lines = (Text(visible(x), _DIFFERENCE_STYLES.get(x[0], "bold")) for x in preview.difference)
        out.print(Text("\n").join(lines))
    out.print()
    rows = ((_kind(file), f"{file.size:,}", visible(file.path)) for file in preview.files)
    print_table(("Kind", "Bytes", "File"), rows, empty="")
    checked = "matches the index" if preview.verified else "not verified: the index states none"
    out.print(Text(f"\nIndex: {preview.index}\nDigest: {preview.digest} ({checked})"))


def _kind(file: FileView) -> Text:
    marks = ["binary"] * file.binary + ["script"] * file.script
    return Text(" ".join(marks), "yellow") if marks else Text("text")
