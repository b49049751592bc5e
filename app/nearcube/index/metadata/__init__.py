"""Inverted indexes of metadata keys, and filters evaluated on them."""
