"""Readers of existing logs: text, CSV, JSON, TensorBoard events and sacct. `registry.read_files` is the entry point."""
