# Gemini CLI
version: 1
api: gemini
package: "@google/gemini-cli"
briefing: .gemini/GEMINI.md
env:
  GEMINI_CLI_TRUST_WORKSPACE: "true"
files:
  .gemini/settings.json: |
    {
      "security": {"auth": {"selectedType": "gemini-api-key"}},
      "privacy": {"usageStatisticsEnabled": false},
      "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}
    }
