"""`python -m semel`, which is the same as `semel`. The command line is not part of the client's own package."""

import runpy
import sys
from importlib.util import find_spec

if find_spec("semel_cli") is None:
    sys.exit(
        "error: only Semel's Python client is installed, and it has no command line. To get all of Semel, run "
        "`pip uninstall semel-client`, and then install from the same URL without `#subdirectory=client`."
    )
runpy.run_module("semel_cli", run_name="__main__")
