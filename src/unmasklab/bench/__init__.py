"""Cells, sweeps and the results table."""
