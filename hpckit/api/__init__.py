"""The Python API, and the unexported functions that the command line calls."""
