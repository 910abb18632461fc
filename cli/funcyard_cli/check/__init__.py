"""`funcyard check`: what of an app will run here, and what will not."""
