apiVersion: cotal/v1
kind: Mesh
space: main
agent: pi
defaults:
  replay: false
channels:
  general:
    description: Everyone talks here
    subscribe: [lead, scout, reviewer]
    allowPublish: [lead]
  review:
    replayWindow: 12h
    allowSubscribe: [scout]
    allowPublish: [scout]
  lobby:
agents:
  lead:
    persona: lead.md
    role: planner
    instructions: Plan the week.
    prompt: Say hello
  scout:
    model: scripted/other
  reviewer:
    agent: claude
    variant: high
