"""The engine of n-grams and hidden Markov models, on matrix products."""
