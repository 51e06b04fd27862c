"""Lists the commands in a shell script, from a real parse, for authority patterns to match."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from perdure.tools.shell.wrappers import unwrap

_BASH = Language(tree_sitter_bash.language())
_DEEPEST = 8
_MOST_TEXT = 400_000
"""The most characters of commands that are listed. Each level of nesting repeats its inner text."""

_COMMANDS = {"command", "declaration_command", "unset_command", "test_command"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_TRANSPARENT = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "do_group"),
    *("for_statement", "case_statement", "case_item", "redirected_statement", "comment"),
    *("command", "command_name", "word", "number", "string", "string_content", "raw_string"),
    *("ansi_c_string", "concatenation", "command_substitution", "process_substitution"),
    *("simple_expansion", "variable_name", "special_variable_name", "file_descriptor"),
    *("heredoc_start", "heredoc_body", "heredoc_content", "heredoc_end", *_REDIRECTS),
    *("test_command", "unary_expression", "binary_expression", "test_operator"),
}
"""Syntax with no effect of its own. Anything else, known or not, makes the script not plain."""

_CHANGE_THE_SHELL = {
    *("alias", "enable", "getopts", "hash", "let", "mapfile", "read", "readarray", "shopt"),
    *("source", ".", "trap", "eval", "export", "declare", "typeset", "local", "readonly", "unset"),
}
_KEYWORDS = {"!", "{", "}", "do", "done", "then", "elif", "else", "fi", "esac", "coproc", "[["}
_HARMLESS_REDIRECT = re.compile(r"\d*(&?>>?|>\||<)/dev/(null|stdout|stderr)|\d*[<>]&(\d+|-)")
_PIECES = re.compile(r"""\\(.)|'([^']*)'|\$'((?:\\.|[^\\'])*)'|"((?:\\.|[^\\"])*)"|(.)""", re.S)
_BACKTICKS = re.compile(r"`((?:\\.|[^\\`])*)`", re.S)


@dataclass(frozen=True)
class ShellCommand:
    text: str
    """The command's words without their quotes, joined by single spaces."""
    plain: bool


@dataclass(frozen=True)
class _Word:
    text: str
    expands: bool
    globs: bool


def commands(script: str, depth: int = 0) -> list[ShellCommand]:
    """Returns every simple command that the script may run. The list is never empty."""
    whole = ShellCommand(" ".join(script.split()), plain=False)
    if depth > _DEEPEST:
        return [whole]
    source = script.encode(errors="replace")
    root = Parser(_BASH).parse(source).root_node
    plain = not root.has_error and not re.search(r"[\x00-\x08\x0b-\x1f\x7f]", script)
    found = [whole] if root.has_error else []
    leaves, space_left = [], _MOST_TEXT
    for node, redirects in _walk(root):
        if space_left < 0:
            plain = False
            break
        plain = plain and _is_transparent(node)
        if node.type in _COMMANDS:
            space_left -= node.end_byte - node.start_byte
            found += _spell_out(_words(node, redirects, source), depth)
        for hidden in _unparsed_scripts(node):
            plain = False
            found += commands(hidden, depth + 1)
        if not node.child_count or node.type in ("string", "heredoc_body"):
            leaves.append(node)
    plain = plain and _splits_as_bash_does(leaves, source)
    found = [command if plain else replace(command, plain=False) for command in found]
    return list(dict.fromkeys(found)) or [whole]


def _walk(root: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Yields each node in order, with the redirections that follow it."""
    pending: list[tuple[Node, list[Node]]] = [(root, [])]
    while pending:
        node, redirects = pending.pop()
        yield node, redirects
        children = node.children
        # The grammar hangs the redirection in `a && b >x` on the list, though it is b's.
        redirected = children[-1] if node.type in ("list", "pipeline", "negated_command") else None
        if node.type == "redirected_statement":
            redirected = node.child_by_field_name("body")
            redirects = [*(child for child in children if child.type in _REDIRECTS), *redirects]
        pending += [
            (child, redirects if child == redirected else []) for child in reversed(children)
        ]


def _is_transparent(node: Node) -> bool:
    if not node.is_named:
        # The first three can assign or evaluate text. The grammar joins words around the last.
        return node.type not in ("((", "[[", "select", "``")
    if node.type == "file_redirect":
        extra = node.children_by_field_name("destination")[1:]
        own = "".join(_text(child) for child in node.children if child not in extra)
        return bool(_HARMLESS_REDIRECT.fullmatch(own))
    if node.type == "for_statement":  # `for PATH in …` is an assignment.
        return bool(re.fullmatch("[a-z]+", _text(node.child_by_field_name("variable"))))
    if node.type == "heredoc_redirect":
        return _is_ordinary_heredoc(node)
    return node.type in _TRANSPARENT


def _is_ordinary_heredoc(node: Node) -> bool:
    """Whether the grammar's reading of a heredoc can be trusted.

    It misses some expansions in a body, and may end it at another line than bash.
    """
    start = next((_text(child) for child in node.children if child.type == "heredoc_start"), "")
    if not (delimiter := re.fullmatch(r"""(['"]?)(\w+)\1""", start)):
        return False
    *body, last = _text(node).split("\n")[1:] or [""]
    tabs = "\t" if any(child.type == "<<-" for child in node.children) else ""
    if last.lstrip(tabs) != delimiter[2] or delimiter[2] in (line.lstrip(tabs) for line in body):
        return False
    return bool(delimiter[1]) or not re.search(r"[`\\]|\$[({\[]", "".join(body))


def _splits_as_bash_does(leaves: list[Node], source: bytes) -> bool:
    """False where the grammar skipped text as white space, or saw a comment, and bash does not."""
    position = 0
    for leaf in leaves:
        if leaf.start_byte < position:
            continue
        gap, text = source[position : leaf.start_byte], _text(leaf)
        if not re.fullmatch(rb"([ \t\n]|(?<=[ \t])\\\n)*", gap):
            return False
        if leaf.type == "comment" and position and not gap:
            return False
        if leaf.type == "word" and re.search(r"[\s;&|<>()]", re.sub(r"\\.", "", text)):
            return False
        following = source[leaf.end_byte : leaf.end_byte + 1]
        if leaf.type == "heredoc_end" and following not in (b"", b"\n"):
            return False
        if leaf.type in ("!", "{") and not following.isspace():
            return False
        if leaf.type == "$" and following.isspace():
            return False
        position = leaf.end_byte
    return not source[position:].strip(b" \t\n")


def _unparsed_scripts(node: Node) -> list[str]:
    """Returns the scripts in backticks that the grammar leaves as text.

    These are nested ones, and those in a heredoc or `${…}`.
    """
    text = ""
    if node.type == "command_substitution" and re.match(r"\s*`.*\\", _text(node), re.S):
        text = _text(node)
    elif node.type == "heredoc_redirect" and not re.match(r"""\d*<<-?\s*['"\\]""", _text(node)):
        body = _text(node).partition("\n")[2]
        indented = re.findall(r"^\s+(\$\(.*\))", body, re.MULTILINE)
        return [*_BACKTICKS.findall(body), *indented]
    elif node.type in ("word", "regex", "string_content"):
        text = re.sub(r"\\.", "", _text(node))
    return [re.sub(r"\\([`$\\])", r"\1", inner) for inner in _BACKTICKS.findall(text)]


def _words(command: Node, redirects: list[Node], source: bytes) -> list[_Word]:
    parts = [c for c in command.children if c.type not in _REDIRECTS]
    if command.type == "command":
        parts = [part for part in parts if part.type != "variable_assignment"]
    while any(part.type.endswith("_expression") and part.child_count for part in parts):
        parts = [
            piece
            for part in parts
            for piece in (part.children if part.type.endswith("_expression") else []) or [part]
        ]
    # In `git >/dev/null push`, the grammar gives `push` to the redirection.
    for redirect in redirects:
        for inner in (redirect, *redirect.children_by_field_name("redirect")):
            closes = any(child.type in (">&-", "<&-") for child in inner.children)
            parts += inner.children_by_field_name("destination")[0 if closes else 1 :]
            parts += inner.children_by_field_name("argument")
    parts.sort(key=lambda part: part.start_byte)
    spellings = [_text(part) for part in parts[:1]]
    run_on = False
    for previous, part in pairwise(parts):
        gap = source[previous.end_byte : part.start_byte].replace(b"\\\n", b"")
        run_on = run_on or b"\n" in gap
        if gap:
            spellings.append("")
        spellings[-1] += _text(part)
    words = [_unquote(spelling) for spelling in spellings]
    return [replace(word, expands=True) for word in words] if run_on else words


def _unquote(spelling: str) -> _Word:
    text = bare = ""
    expands = False
    for piece in _PIECES.finditer(spelling):
        escaped, single, ansi, double, other = piece.groups()
        if ansi is not None:
            expands = expands or bool(re.search(r"\\[^nt\\']", ansi))
            text += re.sub(r"\\(x\w\w?|u\w{4}|[0-7]{1,3}|[nt\\'])", _decode_escape, ansi)
        elif double is not None:
            expands = expands or bool(re.search(r"`|\$.", re.sub(r"\\.", "", double), re.S))
            text += re.sub(r'\\([$`"\\])|\\\n', lambda found: found[1] or "", double)
        elif escaped != "\n":
            text += escaped or single or other or ""
        bare += other or "_"
    expands = expands or bool(re.search(r"[`$(]", bare))
    expands = expands or ("}" in bare and bool(re.search(r",|\.\.", bare.partition("{")[2])))
    return _Word(text, expands, globs=bare != "[" and bool(re.search(r"[*?\[]", bare)))


def _decode_escape(escape: re.Match[str]) -> str:
    with suppress(UnicodeError):
        return codecs.decode(escape[0], "unicode_escape")
    return escape[0]


def _spell_out(words: list[_Word], depth: int) -> list[ShellCommand]:
    """Returns the command, and each one that it runs in turn."""
    if not words:
        return []
    texts = [word.text for word in words]
    name = texts[0]
    plain = not (
        any(word.expands for word in words)
        or words[0].globs
        or not re.fullmatch(r"[^\s=]+", name)  # A program named "git status" is not git.
        or name in _CHANGE_THE_SHELL | _KEYWORDS
        or (name in ("printf", "test", "[", "wait") and any(t[:2] in ("-v", "-p") for t in texts))
        or depth > _DEEPEST
    )
    if depth > _DEEPEST:
        return [ShellCommand(" ".join(texts), plain)]
    inner = unwrap(texts)
    found = [ShellCommand(" ".join(texts), plain and inner.plain)]
    if name.startswith("/") or "../" in name:
        found.append(ShellCommand(" ".join([name.rpartition("/")[2], *texts[1:]]), plain))
    for span in inner.commands:
        found += _spell_out(words[span], depth + 1)
    for script in inner.scripts:
        found += commands(script, depth + 1)
    return found


def _text(node: Node | None) -> str:
    return ((node.text if node else None) or b"").decode(errors="replace")
