"""The guard: checks a job while it runs, and does what `on_fail` and `notify` ask for."""
