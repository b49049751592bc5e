"""The HTTP server. `http/` runs it; each other folder is a front end, which only translates. `app.py` lists them."""
