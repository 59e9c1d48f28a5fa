"""The `jaxksz` command."""
