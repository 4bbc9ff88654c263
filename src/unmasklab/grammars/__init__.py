"""Languages: their vocabularies, their definitions and the built-in library."""
