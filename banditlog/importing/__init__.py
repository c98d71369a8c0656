"""Other systems' logs, read and checked.

`pipeline` drives an import. The reader of a format (see `formats`) yields `rows`, the `validator` checks them and
keeps them in a `spool`, and the `builder` turns them into events.
"""
