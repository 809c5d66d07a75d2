"""Text becomes terms, and terms become design columns. A formula never runs code."""
