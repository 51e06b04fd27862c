"""The `retention` section."""

from pydantic import ByteSize

from perdure.core.fields import Duration, Section


class RetentionConfig(Section):
    older_than: Duration | None = None
    """The worker prunes runs that ended longer ago. Unless it is stated, nothing is pruned."""
    undo_size: ByteSize = ByteSize(10**10)
    """The most that the files saved for undo may take, such as `10GB`."""
