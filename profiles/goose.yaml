# Goose. UNTESTED: this is written from its documentation, and has never been run.
version: 1
api: anthropic
briefing: .config/goose/.goosehints
env:
  GOOSE_PROVIDER: anthropic
  GOOSE_MODEL: claude-sonnet-5  # choose another with --env
  GOOSE_DISABLE_KEYRING: "1"
  ANTHROPIC_HOST: ${ANTHROPIC_BASE_URL}
