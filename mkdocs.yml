site_name: Perdure
site_dir: build/site
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
extra_css: [style.css]
hooks: [scripts/mkdocs_hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Write a job:
      - guides/catalog.md
      - guides/contracts.md
      - guides/sources.md
      - guides/tools.md
      - guides/web.md
      - guides/actions.md
      - guides/connections.md
      - guides/github.md
      - guides/mcp.md
      - guides/verifiers.md
      - guides/worktrees.md
      - guides/text.md
  - Run it:
      - guides/runs.md
      - guides/schedules.md
      - guides/delivery.md
      - guides/web-app.md
      - guides/undo.md
      - guides/for-each.md
      - guides/batch.md
      - guides/trajectories.md
  - Limit it:
      - guides/authority.md
      - guides/untrusted-text.md
      - guides/sandbox.md
      - guides/backends.md
  - Talk to it:
      - guides/chat.md
      - guides/voice.md
      - guides/jobs-by-asking.md
      - guides/memory.md
      - guides/skills.md
      - guides/acp.md
      - guides/channels.md
      - guides/telegram.md
      - guides/slack.md
      - guides/discord.md
      - guides/matrix.md
      - guides/email.md
  - Build on it:
      - guides/python.md
      - guides/http.md
      - guides/plugins.md
  - Operate it:
      - guides/settings.md
      - guides/providers.md
      - guides/models.md
      - guides/service.md
      - guides/operations.md
      - guides/data.md
      - guides/from-hermes.md
  - Reference:
      - reference/cli.md
      - reference/contract.md
      - reference/settings.md
      - reference/tools.md
      - reference/http.md
      - reference/python.md
  - About:
      - about/guarantees.md
      - about/security.md
      - about/benchmarks.md
      - architecture.md
      - contributing.md
