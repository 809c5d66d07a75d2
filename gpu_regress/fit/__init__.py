"""`Fit`, its tables and its saved form."""
