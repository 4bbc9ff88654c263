"""The coupled draw: neighbouring slots keep a model's rows, and take their dependence from counted pairs."""
