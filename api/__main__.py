"""`python -m embervm`."""

import sys

from embervm.tools.cli import main

sys.exit(main())
