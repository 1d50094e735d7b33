"""Reads metrics from text logs."""
