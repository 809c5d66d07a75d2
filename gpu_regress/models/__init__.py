"""The models: arrays in, arrays out, on whichever backend holds the design."""
