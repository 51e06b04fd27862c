"""The names that Perdure's own parts have. They live in the rooms above, so a test compares."""

from perdure.plugins.api import PartKind

_NAMES: dict[PartKind, str] = {
    "tool": """
        read_file write_file patch search_files terminal process execute_code web_search web_fetch
        browser_navigate browser_snapshot browser_click browser_type browser_screenshot memory
        session_search skills_list skill_view skill_manage delegate_task todo clarify schedule
        send_message set_state finish read_output withdraw find_tools call_tool
        files skills web browser mcp plugins
    """,
    "command": """
        demo init doctor validate explain schema run runs apply schedules inbox accept reject route
        discard review chat ask sessions memory skills profiles tools mcp models plugins compensate
        effects approve deny answer approvals grants up down status logs worker config
        backup restore prune principals recover
        batch serve acp channels pairing tokens import
    """,
    "channel": "file webhook inbox http https telegram slack discord matrix email",
    "provider": """
        anthropic openai openai-chat openai-responses openrouter nous gemini deepseek xai groq
        mistral ollama lmstudio vllm llamacpp azure azure-chat bedrock vertex scripted
    """,
    "backend": "auto none local bubblewrap docker podman ssh",
}

RESERVED = frozenset((kind, name) for kind, names in _NAMES.items() for name in names.split())
