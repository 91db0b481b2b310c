import sys

from toolkit._cli import main

sys.exit(main())
