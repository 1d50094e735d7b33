description: This machine, with no scheduler. It can simulate several nodes, and run more ranks than it has cores.
scheduler: local
discover: true
poll_interval_s: 0.5
