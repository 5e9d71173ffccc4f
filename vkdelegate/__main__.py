"""`python -m vkdelegate` is the `vkdelegate` command."""

import sys

from vkdelegate.tools.command import main

sys.exit(main())
