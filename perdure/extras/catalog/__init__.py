"""`perdure new`, its ready jobs, and the checks that they use."""

from pathlib import Path

from perdure.extras.catalog import certificate, citations, storage
from perdure.registry.plugin import BuiltInPlugin

ORDER = 11

JOBS = (
    *("mail-digest", "inbox-triage", "morning-agenda", "news-digest", "notes-review"),
    *("page-watch", "price-watch", "availability-watch", "release-watch"),
    *("site-check", "certificate-check", "backup-check", "disk-check", "log-digest"),
    *("issue-triage", "review-reminder", "release-notes", "unpushed-work"),
    *("dependency-update", "fix-failing-test"),
)
"""In the order in which they are listed."""


def register(plugin: BuiltInPlugin) -> None:
    plugin.command("new", f"{__name__}.command:new", panel="Start")
    for name in JOBS:
        plugin.job_template(name, Path(__file__).with_name("jobs") / f"{name}.yaml")
    plugin.verifier("cites_sources", citations.cites_sources)
    plugin.verifier("covers_sources", citations.covers_sources)
    plugin.verifier("certificate_lasts", certificate.certificate_lasts)
    plugin.verifier("backup_is_good", storage.backup_is_good)
    plugin.verifier("disk_has_room", storage.disk_has_room)
