"""Plots. Only this package imports matplotlib, and it leaves pyplot and the global settings alone."""
