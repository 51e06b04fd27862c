"""What counts as the same text in a search. It is decided here, so both databases agree.

The index only narrows a search down, by tokens. A term must then be in the folded text as it is.
Passages are stored folded, so a change to `fold` or `tokens` needs a migration that redoes them.
"""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex

_LONGEST_TOKEN = 40
_MOST_TOKENS = 32
"""How many of a query's tokens are used. More would not narrow the search further."""
_EXCERPT = 240

_SPACED = r"[[\p{Latin}\p{Greek}\p{Cyrillic}0-9]&&[\p{L}\p{N}]]"
# Other scripts have no spaces, or join articles to their words, so they are indexed by pairs of
# letters.
_PIECE = regex.compile(rf"(?V1)({_SPACED}+)|([[\p{{L}}\p{{M}}\p{{N}}]--{_SPACED}]+)|(\S)")
_CAMEL_CASE_PART = regex.compile(r"(?<=[\p{Ll}0-9])\p{Lu}[\p{L}0-9]*")
_ACCENT = regex.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0640\u064b-\u065f\u0670"
    r"\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cs}]"
)
_HALF_WIDTH = regex.compile(r"[\uff61-\uff9f]+")
_ALIKE = str.maketrans("øłđ\u0131\u2018\u2019\u201c\u201d", "oldi''\"\"")
_TERM = regex.compile(r'"([^"\s][^"]*)"(?!\S)|(\S+)')

_MOST_KEYWORDS = 12
_SENTENCE_SIGNS = ".,:;!?¿¡()[]`'\""
_ENDING = regex.compile(r"(?<=^(?=[a-z]*[aeiouy])[a-z]{3,})(?:'s|ing|ed|(?<!s)s)$")
_COMMON_WORDS = regex.compile(
    r"an?|about|and|are|at|be|can|did|do|does|for|from|ha[dsv]e?|how|i|in|is|it|me|my|of|on|or|our"
    r"|that|the|this|to|us|was|we|were|what|what's|when|where|which|who|why|with|you|your"
)


class SearchTerm(NamedTuple):
    text: str
    is_prefix: bool = False


def fold(text: str) -> str:
    """Normalizes text by removing case, accents, and differences of width and spacing."""
    tidy = _tidy(text)
    return tidy.lower() if tidy.isascii() and tidy.isprintable() else "".join(map(_folded, tidy))


def tokens(text: str) -> list[str]:
    """The tokens to index for a text. None contains a character that is special in a query."""
    found: set[str] = set()
    for word, letters, sign in set(
        _PIECE.findall(fold(" ".join([text, *_CAMEL_CASE_PART.findall(text)])))
    ):
        found.update([*letters, *_pairs(letters)] if letters else [_token(word, sign)])
    return sorted(found)


def terms(query: str) -> list[str]:
    """Splits a query into words and double-quoted phrases. It has no other syntax."""
    found = (phrase.strip() or word for phrase, word in _TERM.findall(fold(query)))
    return list(dict.fromkeys(found))


def keywords(query: str) -> list[str]:
    """The terms of a question, without punctuation or English filler words and endings.

    A phrase stays as it is. Of a long question, the longest terms are taken.
    """
    found = _TERM.findall(fold(query))
    words = [word.strip(_SENTENCE_SIGNS) for _, word in found]
    stems = (_ENDING.sub("", word) for word in words if not _COMMON_WORDS.fullmatch(word))
    kept = dict.fromkeys(filter(None, [*(phrase.strip() for phrase, _ in found), *stems]))
    return sorted(kept, key=len, reverse=True)[:_MOST_KEYWORDS]


def needed(wanted: Sequence[str]) -> list[SearchTerm]:
    """Tokens that a text must have to hold these terms, the longest first."""
    found = {token for term in wanted for token in _needed(term)}
    return sorted(found, key=lambda token: (-len(token.text), token))[:_MOST_TOKENS]


def score(folded: str, wanted: Sequence[str]) -> float:
    """Scores by BM25 without term rarity, by which one user's text would affect another's."""
    damping = 1.2 * (0.25 + 0.75 * len(folded) / 400)
    total = float(len(wanted) > 1 and " ".join(wanted) in folded)
    for term in wanted:
        anywhere = folded.count(term)
        count = anywhere if _as_word(term).search(folded) else min(anywhere, 4) / 5
        total += count / (count + damping)
    return total


def excerpt(text: str, wanted: Sequence[str]) -> str:
    """One line of the text as it was written, around the phrase or else the longest term."""
    tidy = _tidy(text)
    pieces = list(map(_folded, tidy))
    folded = "".join(pieces)
    choices = [" ".join(wanted), *sorted(wanted, key=len, reverse=True)]
    whole = (found.start() for term in choices if (found := _as_word(term).search(folded)))
    offset = next(whole, max(0, *map(folded.find, choices)))
    hit = bisect_right(list(accumulate(map(len, pieces))), offset)
    start = max(0, min(hit - _EXCERPT // 4, len(tidy) - _EXCERPT))
    end = start + _EXCERPT
    return f"{'…' * (start > 0)}{tidy[start:end].strip()}{'…' * (end < len(tidy))}"


def _needed(term: str) -> Iterator[SearchTerm]:
    for piece in _PIECE.finditer(term):
        word, letters, sign = piece.groups("")
        if letters:
            yield from map(SearchTerm, _pairs(letters) or [letters])
        else:
            yield SearchTerm(_token(word, sign), is_prefix=bool(word) and piece.end() == len(term))


def _token(word: str, sign: str) -> str:
    return word[:_LONGEST_TOKEN] or f"§{ord(sign):x}"


def _pairs(letters: str) -> list[str]:
    return [letters[at : at + 2] for at in range(len(letters) - 1)]


def _tidy(text: str) -> str:
    line = unicodedata.normalize("NFC", " ".join(text.split()))
    return _HALF_WIDTH.sub(lambda run: unicodedata.normalize("NFKC", run[0]), line)


@lru_cache(maxsize=20_000)
def _folded(character: str) -> str:
    plain = unicodedata.normalize("NFKC", character)
    if unicodedata.category(character)[0] in "PS":
        # If decomposed, a lone accent would be a space, and "not equal" would be "equal".
        return character if " " in plain else plain.casefold().translate(_ALIKE)
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", plain.casefold()))
    return unicodedata.normalize("NFC", bare).translate(_ALIKE)


@lru_cache(maxsize=256)
def _as_word(term: str) -> regex.Pattern[str]:
    return regex.compile(rf"(?V1)(?<!{_SPACED}){regex.escape(term)}(?!{_SPACED})")
