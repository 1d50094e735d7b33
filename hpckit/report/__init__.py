"""Presentation: findings, status and tables for a terminal, a notebook, an HTML report and other programs."""
