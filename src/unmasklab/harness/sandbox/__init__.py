"""The processes that run a model's code.

`runner.py` is a script for a fresh interpreter. It and the modules that it imports know nothing of unmasklab.
"""
