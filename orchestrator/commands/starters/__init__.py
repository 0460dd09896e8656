"""The templates that the `new` command copies."""
