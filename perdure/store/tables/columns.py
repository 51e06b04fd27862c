"""The kinds of column that tables share."""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel


class BusyRow(SQLModel):
    """The base class of the tables that every step writes, with faster attribute assignment.

    SQLModel sets a field twice, for SQLAlchemy and for pydantic. A table needs only the first.
    """

    __setattr__ = object.__setattr__  # type: ignore[assignment]


def id_column(**options: Any) -> Any:
    return Field(sa_type=sa.String, **options)


def json_column(**options: Any) -> Any:
    return Field(sa_type=sa.JSON, **options)


def count_column() -> Any:
    return Field(default=0, sa_type=sa.BigInteger)


def enum_column(members: type[StrEnum], **options: Any) -> Any:
    """An enum column that is stored as plain text, so that a new member needs no migration."""
    text: Any = sa.Enum(
        members, native_enum=False, length=32, values_callable=lambda e: [m.value for m in e]
    )
    return Field(sa_type=text, **options)


def serial_column() -> Any:
    wide = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    return Field(default=None, sa_column=sa.Column(wide, primary_key=True))
