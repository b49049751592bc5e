"""The mathematics of random projection, as pure functions."""
