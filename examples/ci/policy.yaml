# Nobody is watching, so everything has a bound, and nothing asks.
version: 1
defaults:
  models: [anthropic]
  limits: {wall_time: 30m, idle_time: 10m, memory: 4G, cost: 5, repeats: 10}
  instructions: Make the smallest change that does the task. Leave notes for the reviewer in /out.
