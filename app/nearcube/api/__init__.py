"""The HTTP interface: schemas, routes, errors, keys and limits."""
