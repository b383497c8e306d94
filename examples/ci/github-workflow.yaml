# For .github/workflows/. The variables CORDON_REPOSITORY and CORDON_COMMIT say which cordon to build.
name: agent
on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent is to do
        required: true
permissions:
  contents: read
jobs:
  agent:
    runs-on: ubuntu-24.04
    timeout-minutes: 45 # more than wall_time, so that cordon ends the run and the results are kept
    steps:
      - uses: actions/checkout@v4
        with:
          path: project
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.CORDON_REPOSITORY }}
          ref: ${{ vars.CORDON_COMMIT }}
          path: cordon
          persist-credentials: false
      - name: Install cordon and the agent
        run: |
          make -C cordon deb
          sudo apt-get install -y --no-install-recommends ./cordon/build-deb/cordon_*.deb
          sudo npm install --global @anthropic-ai/claude-code@2.1.358
      - name: Run the agent
        working-directory: project
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TASK: ${{ inputs.task }}
        run: |
          # The runner acts on commands in a step's output, and this output is the agent's.
          resume=$(cat /proc/sys/kernel/random/uuid)
          echo "::stop-commands::$resume"
          trap 'echo "::$resume::"' EXIT
          ../cordon/examples/ci/run-agent ../cordon/examples/ci/policy.yaml "$RUNNER_TEMP/results" \
            claude -p "$TASK" --dangerously-skip-permissions
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: ${{ runner.temp }}/results
