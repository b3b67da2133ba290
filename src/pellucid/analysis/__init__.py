"""What `explain` measures and writes for any task.

In each module, `measure` returns a value for a notebook, and `section` turns it into blocks.
"""
