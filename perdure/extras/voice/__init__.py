"""Speech to text with Whisper, text to speech with Piper, and the terminal chat's voice mode."""

from perdure.registry.plugin import BuiltInPlugin


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("voice", "speech", f"{__name__}.speech:ConfiguredSpeech")
    plugin.part("voice", "terminal", f"{__name__}.terminal:VoiceMode")
