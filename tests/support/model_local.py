"""How the stand-in treats a prompt that passes its window, as Ollama or as LM Studio."""

import json
from dataclasses import dataclass, field

from tests.support.model_replies import error


@dataclass
class LocalServer:
    name: str
    """`ollama` or `lmstudio`."""
    window: int = 4096
    """The server's own default."""
    dropped: list = field(default_factory=list)
    """The messages that the model was never shown."""
    _model: str = ""

    def fit(self, request):
        """Drops the oldest messages until the rest fits, unless the request forbids it."""
        window, may_truncate, self._model = self.window, True, request.body["model"]
        if request.wire == "ollama":
            window = request.body.get("options", {}).get("num_ctx", window)
            may_truncate = request.body.get("truncate", True)
        elif self.name == "ollama":
            request.marks["system_fingerprint"] = "fp_ollama"
        if request.size // 4 > window and not may_truncate:
            return error(400, "the input length exceeds the context length")
        for message in request.items[:-1]:
            if request.size // 4 > window and message["role"] != "system":
                self.dropped.append(message)
                request.size -= len(json.dumps(message))
        return None

    def loaded(self, path):
        """The list of loaded models, if this server has it at that path."""
        if (self.name, path) == ("ollama", "/api/ps"):
            return {"models": [{"name": f"{self._model}:latest", "context_length": self.window}]}
        if (self.name, path) == ("lmstudio", "/api/v1/models"):
            instance = {"id": self._model, "config": {"context_length": self.window}}
            return {"models": [{"key": self._model, "loaded_instances": [instance]}]}
        return None
