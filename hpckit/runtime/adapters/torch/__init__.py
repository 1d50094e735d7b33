"""The PyTorch adapter. `probe.attach` installs its hooks."""
