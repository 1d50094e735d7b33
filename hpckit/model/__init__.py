"""Jobs, sites, plans and findings as validated data, and the helpers that every layer shares."""
