"""Python's regular expressions."""
