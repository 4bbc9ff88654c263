"""The guard for pretrained models: from a regex or a JSON schema to characters, bytes, tokens and a circuit."""
