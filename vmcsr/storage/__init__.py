"""Checkpoints and run folders, as files. What they hold is decided above."""
