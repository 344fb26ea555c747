import sys

from jevstyle._cli import main

if __name__ == "__main__":
    sys.exit(main())
