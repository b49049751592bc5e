"""One router for each topic. app.py lists them."""
