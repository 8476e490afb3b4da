# A job server with an optimizer, and an edge with three trial agents, which make one masked team.
cloud:
  optimizer: optimizer
  settings:
    admins: [alice]
edges:
  edge-0: {}
optimizers:
  optimizer: {}
trialAgents:
  ue0: {}
  ue1: {}
  ue2: {}
defaults:
  agent:
    server: edge-0
    settings:
      submitters: [alice]
