"""Works out from a script's text which commands it would run, and with which words."""
