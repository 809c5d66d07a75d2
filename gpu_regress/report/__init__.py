"""Text, plots and HTML, made from tables."""
