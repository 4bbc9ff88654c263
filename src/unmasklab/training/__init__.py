"""Training, evaluating and investigating networks, from configs in the study's format."""
