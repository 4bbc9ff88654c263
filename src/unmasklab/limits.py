"""Every size limit. Input past one is refused before the work that it would cause."""

MAX_LENGTH = 20_000
MAX_STATES = 300_000
MAX_NODES = 1_200_000
MAX_EDGES = 8_000_000
MAX_STEPS = 1_000_000
# Samples times slots of one run, which keeps every canvas.
MAX_RUN_SLOTS = 30_000_000
MAX_CELLS = 200_000
MAX_CONFIG_BYTES = 1_000_000
