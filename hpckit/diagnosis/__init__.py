"""Why a job failed. `engine.diagnose` is the entry point."""
