"""`RunData`, and the tables that are built from a run's records or from existing logs."""
