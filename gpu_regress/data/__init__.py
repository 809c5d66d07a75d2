"""Files and frames become columns; keys become groups of neighbouring rows."""
