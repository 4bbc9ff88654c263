"""Whose fault, on a real model: spans, their costs and their store."""
