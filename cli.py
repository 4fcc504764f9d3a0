"""`python cli.py ...` is `dynsys ...` in a checkout."""

from dynsys.cli import main

if __name__ == "__main__":
    main()
