"""The label formats, one module each. `registry.py` lists them."""
