"""Decoders on HumanEval: writing the samples, and scoring them with EvalPlus."""
