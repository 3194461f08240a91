"""Run the command line as `python -m gmcjax`."""

import sys

from gmcjax.cli import main

sys.exit(main())
