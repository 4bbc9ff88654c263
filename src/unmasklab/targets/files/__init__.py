"""Targets from users' files."""
