"""The search for reveal plans, with the help of the oracle."""
