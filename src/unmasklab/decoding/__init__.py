"""The decoding loop, and the decoders that it runs."""
