"""Records which code a run used, copies it into snapshots, and tells whether it has changed."""
