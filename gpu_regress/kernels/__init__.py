"""The numerical loops, each written once in the subset of Python that `language` defines."""
