# Codex
version: 1
api: openai
package: "@openai/codex"
briefing: .codex/AGENTS.md
files:
  # Codex ignores the variable. Its own sandbox cannot start inside cordon's, unless the role is nested;
  # then ask for it with --sandbox.
  .codex/config.toml: |
    model_provider = "cordon"
    sandbox_mode = "danger-full-access"
    check_for_update_on_startup = false

    [model_providers.cordon]
    name = "cordon"
    base_url = "${OPENAI_BASE_URL}"
    env_key = "OPENAI_API_KEY"
    wire_api = "responses"

    [analytics]
    enabled = false

    [features]
    plugins = false
