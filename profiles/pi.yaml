# pi
version: 1
api: anthropic
package: "@mariozechner/pi-coding-agent"
briefing: .pi/agent/AGENTS.md
env:
  PI_OFFLINE: "1"
files:
  # pi ignores the variable.
  .pi/agent/models.json: |
    {"providers": {"anthropic": {"baseUrl": "${ANTHROPIC_BASE_URL}"}}}
