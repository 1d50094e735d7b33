"""Renders a plan as a batch script."""
