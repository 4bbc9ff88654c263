"""A constraint over a tokenizer's tokens: its graph, and the search for valid completions."""
