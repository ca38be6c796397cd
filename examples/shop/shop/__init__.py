"""The arithmetic of a small web shop."""
