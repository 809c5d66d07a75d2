"""The plots. Importing anything here needs Matplotlib."""
