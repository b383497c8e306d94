# opencode
version: 1
api: anthropic
package: "opencode-ai"
briefing: .config/opencode/AGENTS.md
env:
  # Given only the variable, opencode leaves out the /v1.
  OPENCODE_CONFIG_CONTENT: '{"provider": {"anthropic": {"options": {"baseURL": "${ANTHROPIC_BASE_URL}/v1"}}}}'
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  OPENCODE_DISABLE_AUTOUPDATE: "1"
