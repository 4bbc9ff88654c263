"""Formal languages, and the notations that spell them. Each notation is read once, into one tree."""
