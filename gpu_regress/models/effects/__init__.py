"""How absorbed effects are numbered, counted and removed. Models use `models.absorbing`."""
