#!/usr/bin/env python
from pricing_site.cli import main

if __name__ == "__main__":
    main()
