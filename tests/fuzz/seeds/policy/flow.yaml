version: 1
defaults:
  models: [anthropic]
  limits: {wall_time: 15m}
roles:
  patching:
    checks: [make check]
    protect: [Makefile, GNUmakefile, makefile, "tests/**"]
    instructions: Prefer the smallest fix.
flows:
  find-and-fix:
    limits: {cost: 5, wall_time: 1h, parallel_runs: 2, queued_runs: 20}
    stages:
      discover:
        role: discovery
        command: [claude, --dangerously-skip-permissions, -p,
          "Discover memory-safety bugs in this C library by reading it. Write each suspicion to /out/NAME.md, where
           NAME is the source file's name without .c. Name the function, and an input that would trigger it."]
      validate:
        role: validation
        each: discover/*.md
        command: [claude, --dangerously-skip-permissions, -p,
          "Validate the one finding in /in/discover. Write poc.c, and run it with 'make poc POC=poc.c'. If ASan reports
           the bug, put poc.c and the finding in /out/confirmed/NAME/. If not, say why in /out/rejected/NAME.md."]
      patch:
        role: patching
        each: validate/confirmed/*/
        command: [claude, --dangerously-skip-permissions, -p,
          "Patch the one bug that is proved in /in/validate. Its poc.c must then run cleanly with 'make poc POC=PATH', and
           'make check' must pass. Change only the faulty source file. Describe the fix in /out/fix.md."]
      report:
        role: reporting
        inputs: [discover, validate, patch]
        partial: true
        command: [claude, --dangerously-skip-permissions, -p,
          "Report on what is in /in, in /out/report.md: what was suspected, proved, rejected and patched."]
