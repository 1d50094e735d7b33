"""The rules by which reports become numbers, whatever their source. docs/metrics.md states them."""
