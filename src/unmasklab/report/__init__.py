"""Figures and pages, computed from results tables and the definitions alone."""
