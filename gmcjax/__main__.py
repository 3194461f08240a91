"""Run the command line as `python -m gmcjax`."""

import sys

from gmcjax.cli.program import main

sys.exit(main())
