# Copy these files to the top of a git repository, and start the team there with: cotal-pi up
# "cotal-pi init" does the copying for you, and finds your project's own commands.
budget: 20 # In dollars, for one night. It is counted afresh by each "up" with --until or --budget.

defaults:
  # model: anthropic/claude-sonnet-4-6
  worktree: true # Each task has a branch and a session of its own.
  land: cotal/team # Each finished task becomes one commit on this branch.
  setup: npm ci # Runs in each new worktree, and when a lockfile has changed.
  verify: npm test # Must pass before a task lands.
  sleep-after: 10m
  max-task-cost: 3 # In dollars.

seats:
  - persona: builder.md
    count: 2
    mesh-tools: cotal_dm # Every request pays for each tool, and this one is enough to answer a task.
    review: "@reviewer"
  - persona: reviewer.md
    mesh-tools: cotal_dm
  - persona: lead.md
    review: "@reviewer"
