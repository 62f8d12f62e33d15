# Copy these files to the top of a git repository, and start the team there with: cotal-pi up
# "cotal-pi init" does the copying for you, and finds your project's own commands.
defaults:
  # model: anthropic/claude-sonnet-4-6
  worktree: true # Each seat works in its own checkout, on the branch cotal/NAME.
  setup: npm ci # Runs once in each new worktree.
  sleep-after: 10m
  max-cost: 5

seats:
  - persona: lead.md
    verify: npm test # Must pass before a task counts as done.
  - persona: builder.md
    count: 2
    verify: npm test
  - persona: reviewer.md
    max-cost: 2
