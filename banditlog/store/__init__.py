"""The SQLite file: its schema, appends, reads and seals."""
