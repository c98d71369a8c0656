"""`python -m banditlog`."""

from banditlog.cli import main

main()
