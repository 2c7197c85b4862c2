import sys

from repofs.cli.main import main

sys.exit(main())
