"""From right answers to the accuracy that each decoder will have on a real model."""
