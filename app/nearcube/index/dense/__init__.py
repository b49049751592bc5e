"""Cubes, cells and their calibration. Sparse vectors come here too, through a projection."""
