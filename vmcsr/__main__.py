"""`python -m vmcsr` is the `vmcsr` command."""

import sys

from vmcsr.cli import main

sys.exit(main())
