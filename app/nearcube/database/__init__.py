"""Collections by name: all that a front end may ask."""
