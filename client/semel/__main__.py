"""`python -m semel`, which is the same as `semel`."""

import runpy

runpy.run_module("semel_cli", run_name="__main__")
