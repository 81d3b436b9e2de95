"""Users' files as arrays: readers, the meaning of a table's columns, and splits."""
