"""Languages over all of Unicode whose states are made only when a search reaches them."""
