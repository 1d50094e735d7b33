"""Metrics from anyone's files. `files.read_files` is the way in; docs/logs.md says what is read, and how."""
