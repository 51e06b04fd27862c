"""Where the text that an agent has read came from."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, TranscriptId
from perdure.store.tables.columns import id_column


class OriginRow(SQLModel, table=True):
    """One text that an agent was given or has read. Rows are added with the entry that shows it."""

    __tablename__ = "origins"

    transcript_id: TranscriptId = id_column(primary_key=True, foreign_key="transcripts.id")
    number: int = Field(default=0, primary_key=True)
    seen_from: int = 0
    """The first step whose reply can depend on it."""
    untrusted: str | None = None
    """If the text is untrusted, a description of where it came from, to show to an approver."""
    links: str = ""
    """The keys of the URLs in it that no model wrote, with spaces between them."""
    trusted_text: str = ""
    """The text itself, if it is a source or a tool result that the owner controls."""
    created_at: datetime = Field(default_factory=now)


class UntrustedFileRow(SQLModel, table=True):
    """The content that a run left in a file after it had read untrusted text."""

    __tablename__ = "untrusted_files"

    principal: PrincipalId = id_column(primary_key=True)
    path_key: str = Field(primary_key=True)
    """The key of the file's absolute path."""
    digest: str
