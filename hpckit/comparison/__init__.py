"""Compares runs: whether two are the same experiment (`two_runs`), and how a job scales (`scaling`)."""
