MAX_PARAMETERS = 500_000_000
MAX_NETWORK_LENGTH = 2_048
# The numbers that one training step keeps for its backward pass.
MAX_ACTIVATIONS = 10_000_000_000
