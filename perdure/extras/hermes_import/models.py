"""Converts Hermes's provider, address and model to Perdure's `provider/model`."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.extras.hermes_import import secrets, settings
from perdure.extras.hermes_import.profile_import import ProfileImport, numbered, slug
from perdure.extras.hermes_import.source import mapping, word
from perdure.registry.built_in import built_in

_ALIASES = {
    "openai-api": "openai",
    "google": "gemini",
    "claude": "anthropic",
    "nous-api": "nous",
    "x-ai": "xai",
    "llama.cpp": "llamacpp",
    "lm-studio": "lmstudio",
}
_BY_HOST = {
    "openrouter.ai": "openrouter",
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "generativelanguage.googleapis.com": "gemini",
    "inference-api.nousresearch.com": "nous",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "xai",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
}
_BY_SIGN_IN = re.compile(r"openai-codex|copilot.*|.*-oauth|.*-cli")
_WIRES = {"anthropic_messages": "anthropic", "codex_responses": "responses"}


@dataclass
class ModelMapping:
    migration: ProfileImport
    _own: dict[str, str] = field(default_factory=dict)
    """The providers that were set up, by address."""

    @property
    def default(self) -> JsonObject:
        stated = self.migration.config.get("model")
        return mapping(stated) or {"default": stated}

    def migrate(self) -> None:
        migration, config = self.migration, self.migration.config
        with migration.trying("config.yaml: model"):
            if _model_in(self.default):
                settings.put(migration, "model", name := self._name(self.default))
                if window := self.default.get("context_length"):
                    settings.put(migration, f"models.{name}.context_window", int(window))
        fallbacks = []
        for stated in (config.get("fallback_providers"), config.get("fallback_model")):
            for each in filter(None, stated if isinstance(stated, list) else [stated]):
                with migration.trying(f"fallback {_model_in(mapping(each))}"):
                    fallbacks.append(self._name(mapping(each)))
        with migration.trying("config.yaml: fallback_providers"):
            if fallbacks:
                settings.put(migration, "fallbacks", list(dict.fromkeys(fallbacks)))

    def of_job(self, job: JsonObject) -> str | None:
        """The job's own model, or None if it uses the profile's. Raises UsageError."""
        own = {key: job[key] for key in ("model", "provider", "base_url") if job.get(key)}
        if not own:
            return None
        is_elsewhere = "base_url" in own or own.get("provider") not in (
            None,
            self.default.get("provider"),
        )
        model = word(own.get("model")) or _model_in(self.default)
        return self._name({**({} if is_elsewhere else self.default), **own, "default": model})

    def _name(self, stated: JsonObject) -> str:
        provider, model = word(stated.get("provider")).lower(), _model_in(stated)
        stated = self._listed(provider) | {key: held for key, held in stated.items() if held}
        provider, url = _ALIASES.get(provider, provider), word(stated.get("base_url"))
        if not re.fullmatch(r"[^\s{}]+", model):
            raise UsageError("It names no model.")
        if _BY_SIGN_IN.fullmatch(provider):
            cause = f"`{provider}` needs a subscription sign-in, which cannot be imported."
            raise UsageError(cause, "Use an API key, or for ChatGPT run `perdure connect chatgpt`.")
        if provider in ("", "auto", "custom"):
            url = url or self.migration.variables.get("OPENAI_BASE_URL", "")
            provider = "custom" if url or provider == "custom" else "openrouter"
        url = url or self.migration.variables.get(f"{provider.upper()}_BASE_URL", "")
        if known := _BY_HOST.get(urlsplit(url).hostname or ""):
            provider, url = known, ""
        if url:
            return f"{self._own_provider(provider, url, stated)}/{model}"
        if provider not in built_in("provider"):
            cause = f"Perdure does not know the address of the provider `{provider}`."
            raise UsageError(cause, "Add it as docs/guides/providers.md describes.")
        if provider in ("anthropic", "openai", "deepseek"):
            model = model.removeprefix(f"{provider}/")
        if (key := self._key_in(stated)) and built_in("provider")[provider].key_variables:
            self._keep_key(built_in("provider")[provider].key_variables[0], key)
        return f"{provider}/{model.replace('.', '-') if provider == 'anthropic' else model}"

    def _listed(self, provider: str) -> JsonObject:
        """Its entry under `custom_providers`."""
        entries, name = (
            self.migration.config.get("custom_providers"),
            provider.removeprefix("custom:"),
        )
        listed = map(mapping, entries if isinstance(entries, list) else ())
        return next((each for each in listed if name and slug(word(each.get("name"))) == name), {})

    def _own_provider(self, provider: str, url: str, stated: JsonObject) -> str:
        """Adds a provider with its own key variable, so no other key goes to this address."""
        if url in self._own:
            return self._own[url]
        migration = self.migration
        if migration.masker.text(url) != url or "@" in urlsplit(url).netloc:
            raise UsageError("Its address holds a secret.", "See docs/guides/providers.md.")
        if not re.fullmatch(r"https?://\S+", url):
            raise UsageError("Its `base_url` is not a web address.")
        taken = migration.settings.config().providers
        wanted = slug(provider.removeprefix("custom:")) or "custom"
        name = next(
            each
            for each in numbered(f"hermes-{wanted}" if wanted in built_in("provider") else wanted)
            if each not in self._own.values()
            and (
                each not in taken
                or taken[each].url == url
                or migration.was_imported("provider", each, url)
            )
        )
        entry: JsonObject = {"url": url}
        mode = "anthropic_messages" if provider == "anthropic" else word(stated.get("api_mode"))
        if mode in _WIRES:
            entry["wire"] = _WIRES[mode]
        usual = "OPENAI" if provider == "custom" else wanted.upper().replace("-", "_")
        key, usual_key = self._key_in(stated), migration.variables.get(f"{usual}_API_KEY")
        if usual != "OPENAI" or url == migration.variables.get("OPENAI_BASE_URL"):
            key = key or usual_key
        elif usual_key and not key:
            why = (
                "OPENAI_API_KEY is not sent to it. If it needs a key, see docs/guides/providers.md."
            )
            migration.gap(f"the address {url}", why)
        if key:
            entry["keys"] = [f"HERMES_{name.removeprefix('hermes-').upper()}_KEY".replace("-", "_")]
            self._keep_key(entry["keys"][0], key)
        settings.put(migration, f"providers.{name}", entry)
        migration.remember("provider", name, url)
        self._own[url] = name
        return name

    def _key_in(self, stated: JsonObject) -> str | None:
        key = word(stated.get("api_key"))
        named = re.fullmatch(r"\$\{(\w+)\}", key)
        variable = named[1] if named else word(stated.get("key_env"))
        return self.migration.variables.get(variable) if variable else key

    def _keep_key(self, name: str, key: str) -> None:
        with self.migration.trying(f"the model's key, {name}"):
            if self.migration.with_secrets:
                secrets.keep(self.migration, name, key)
            elif not self.migration.settings.get(name):
                raise UsageError("Secrets come only with --secrets.")


def _model_in(stated: JsonObject) -> str:
    return word(stated.get("default") or stated.get("model"))
