# Start it from a copy of this folder with: cotal-pi up
defaults:
  # model: anthropic/claude-sonnet-4-6
  cwd: . # Point this at your project. Paths start at this file.
  sleep-after: 10m
  max-cost: 5

seats:
  - persona: lead.md
  - persona: builder.md
    count: 2
  - persona: reviewer.md
    max-cost: 2
