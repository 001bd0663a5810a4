"""`python -m flametune.tui` is the `flametune` command."""

from flametune.tui.cli import main

main()
