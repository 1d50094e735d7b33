"""Finds why a job failed, for a run and for existing logs. `engine` has the entry points.

`scan` finds the log lines that match `signatures`, and `last_job` drops those of earlier jobs. `events` (for text and
sacct) and `run_events` (for a run's records) turn the evidence into `FailureEvent`s. `root_cause` ranks those, and
`message` words the finding.
"""
