"""The reader of text logs."""
