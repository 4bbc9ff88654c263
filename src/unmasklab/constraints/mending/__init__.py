"""The nearest valid text, found without a model."""
