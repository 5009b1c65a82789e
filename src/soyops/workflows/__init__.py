"""One module per job. Each function is given its registry, store or workspace."""
