"""A suite is any module here with a function `run(bench: Bench)`. Its docstring is its title."""
