"""The built-in grammars and tasks."""
