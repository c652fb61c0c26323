"""Moves what the SQLite files in `state.dir` hold to Redis, and then deletes the files.

Every step is harmless to repeat, so an interrupted move is simply made again. After a reload, calls in flight
still use the files. A file is then copied at once, and copied again and deleted when nobody has it open.

`move.py` runs the move. Each store copies its own rows, in a subclass of `FileMover`.
"""
