"""The `embervm` command."""
