"""`python -m embervm`."""

import sys

from embervm.tools.cli.main import main

sys.exit(main())
