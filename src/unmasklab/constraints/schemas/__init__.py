"""JSON Schema as a language of texts, free of any tokenizer."""
