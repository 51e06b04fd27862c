"""How often a short file in a legacy encoding is read rightly, refused, or read wrongly.

The text is the translations of this machine's programs, from /usr/share/locale.
"""

import gettext
import random
from collections import Counter
from contextlib import suppress
from pathlib import Path

from perdure.core import charsets

LANGUAGES = {
    "cp1252": "de fr es sv pt it",
    "cp1250": "pl cs hu",
    "cp1251": "ru uk",
    "cp932": "ja",
    "gbk": "zh_CN",
    "big5": "zh_TW",
    "cp949": "ko",
    "cp874": "th",
    "cp1253": "el",
    "cp1254": "tr",
    "cp1255": "he",
    "cp1257": "lt",
}
FILES = 40
"""Of each language and length."""


def messages(language: str, encoding: str) -> list[str]:
    found = []
    for path in sorted(Path("/usr/share/locale", language).glob("LC_MESSAGES/*.mo"))[:25]:
        with suppress(OSError, ValueError, IndexError), path.open("rb") as file:
            found += gettext.GNUTranslations(file)._catalog.values()
    short = (text for text in found if len(text) < 120 and not text.isascii())
    return [text for text in short if text.encode(encoding, "replace").decode(encoding) == text]


def outcome(text: str, encoding: str) -> str:
    try:
        return "right" if charsets.decode(text.encode(encoding)) == text else "wrong"
    except UnicodeError:
        return "refused"


def main() -> None:
    chance, counts = random.Random(1), {}
    for encoding, languages in LANGUAGES.items():
        group = "Windows-1252" if encoding == "cp1252" else "others"
        for known in filter(None, (messages(each, encoding) for each in languages.split())):
            words = [word for text in known for word in text.split() if not word.isascii()]
            for lines in (0, 1, 4, 20) * FILES:
                rows = (f"{n},{text}\n" for n, text in enumerate(chance.sample(known, lines)))
                text = "".join(rows) or f"name={chance.choice(words)[:8]}"
                if not text.isascii():
                    counts.setdefault((group, lines), Counter())[outcome(text, encoding)] += 1
    for (group, lines), count in sorted(counts.items()):
        figures = ", ".join(f"{count[each]} {each}" for each in ("right", "refused", "wrong"))
        print(f"{group}, {f'{lines} lines' if lines else 'one word'}: {figures}")


if __name__ == "__main__":
    main()
