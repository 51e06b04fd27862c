"""Traces, metrics and logs. No workflow code makes any, so a replay adds none.

A run's span also has `perdure.run.status`, `perdure.run.cause`, `perdure.principal`, `perdure.usd`,
`perdure.unknown_usd` and `gen_ai.conversation.id`, and a sub-agent's has `gen_ai.agent.id`. A tool
call's span has `perdure.effect.id`, a source's or check's `perdure.position`, and a failed one
`error.type`.

A span's ids follow from the run's, and only activities make spans. So no context travels in
payloads, and a replay adds nothing.
"""
