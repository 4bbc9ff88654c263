MAX_PARAMETERS = 500_000_000
MAX_NETWORK_LENGTH = 2_048
# Strings times slots of one training batch.
MAX_BATCH_SLOTS = 1_000_000
