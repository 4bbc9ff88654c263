"""Other people's benchmarks."""
