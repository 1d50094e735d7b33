"""Packs a run, its earlier stages and their code into one archive."""
