"""One adapter for each library that the probe attaches to."""
