"""What must be set up before a template's job can run. It is known before any answer is."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from perdure.client.access.connections import of_home
from perdure.client.home import readiness
from perdure.client.job_templates.template import JobTemplate
from perdure.config.settings import Settings
from perdure.contracts.sources import IntegrationSource, Source
from perdure.contracts.templates import references, strings
from perdure.core.errors import PerdureError, UsageError
from perdure.registry.built_in import built_in
from perdure.sources import registered
from perdure.tools.sandbox import bubblewrap


@dataclass(frozen=True)
class Need:
    what: str
    how: str
    is_connection: bool = False


def unmet(template: JobTemplate, settings: Settings, principal: str) -> Iterator[Need]:
    """This does blocking I/O."""
    for program in template.header.programs:
        if not shutil.which(program, path=settings.environ.get("PATH")):
            yield Need(f"the program {program}", "Install it on the machine that runs Perdure.")
    if template.uses_model and not has_model(settings):
        yield Need("a model", "Run `perdure setup`.")
    if "terminal" in template.tools and (why := bubblewrap.why_unavailable(settings)):
        yield Need("a sandbox", why)
    used = {(r.namespace, r.name) for _, text in strings(template.fields) for r in references(text)}
    for namespace, name in sorted(used):
        if namespace == "secret" and not settings.get(name):
            hint = template.header.secrets.get(name, "").rstrip(".")
            how = f"{hint}{'. ' * bool(hint)}Store it with `perdure config set {name}`."
            yield Need(f"the secret {name}", how)
        elif namespace == "connection" and not any(
            each.name == name and each.signed_in_at and not each.problem
            for each in of_home(settings, principal)
        ):
            yield Need(f"a connection to {name}", f"Run `perdure connect {name}`.", True)
    for entry in template.entries("sources"):
        for kind in entry.keys() & built_in("source kind").keys():
            try:
                with suppress(ValidationError):  # It is reported once the answers are in.
                    source: Source = TypeAdapter(Source).validate_python(entry)
                    if isinstance(source, IntegrationSource):
                        registered.require(source, settings, principal)
            except UsageError as error:
                yield Need(f"a {kind} account", f"{error.cause} {error.fix or ''}", True)


def has_model(settings: Settings) -> bool:
    try:
        found = readiness.default_model(settings)
    except PerdureError:
        return False
    return found is not None and not found.missing_credentials(settings)
