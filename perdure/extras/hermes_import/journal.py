"""Remembers what was imported, so that what the owner has since edited or deleted stays so.

It holds only hashes. An entry is written after its item, so a crash can leave an item without one.
Each importer therefore also checks for the item before it writes.
"""

from pathlib import Path

from perdure.core.ids import derived_id

FILE = "imported.txt"


class ImportJournal:
    def __init__(self, home: Path) -> None:
        self._file = home / FILE
        self._known = set(self._file.read_bytes().split()) if self._file.exists() else set()

    def has(self, *key: object) -> bool:
        return _entry(key) in self._known

    def add(self, *key: object) -> None:
        if (entry := _entry(key)) not in self._known:
            with self._file.open("ab") as file:
                file.write(b"\n" + entry)  # In front, in case a crash cut the last one short.
            self._known.add(entry)


def _entry(key: tuple[object, ...]) -> bytes:
    return derived_id(*(ascii(str(part)) for part in key)).encode()
