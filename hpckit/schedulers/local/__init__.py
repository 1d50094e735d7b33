"""The scheduler for a machine without one: a supervisor process runs the job."""
