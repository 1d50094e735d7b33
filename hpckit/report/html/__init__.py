"""The HTML report, and displays in a notebook."""
