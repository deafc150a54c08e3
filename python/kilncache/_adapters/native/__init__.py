"""Native builds: all that gcc, clang or nvcc and a linker read, as the key and the dependencies of an entry.

The driver says what it would run (`commands.py`), and that is the key (`recipe.py`). On a miss, the preprocessor and
the linker run once more to say what they read (`compiler.py`, `lookups.py`, `linker.py`), and that is the dependencies
(`reads.py`). `ninja.py` puts these around a ninja build, and `once.py` around one command, which `wrapper.py` offers as
`kilncache compile`. Nothing here knows of a framework.
"""
