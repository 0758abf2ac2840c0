"""The entry point of the `cascado` command, tuned for a fast start and exit."""

import gc
import os
import sys

# More than the objects that the imports of `cascado detect` allocate.
_COLLECTION_THRESHOLD = 100_000


def run() -> None:
    """Run the command line in `sys.argv`, and exit with its status."""
    _reopen_closed_streams()
    # BLAS has little to do here, and its idle threads spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports, which go on in the command, allocate many objects and no garbage.
    gc.set_threshold(_COLLECTION_THRESHOLD)
    from cascado.cli import main

    try:
        main(prog_name="cascado")
    finally:
        # Skips the collection at exit.
        gc.freeze()


def _reopen_closed_streams() -> None:
    """Open the null device on each closed descriptor from 0 to 2.

    Otherwise an output file would get that descriptor, and log messages would be written into it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    if sys.stderr is None:
        sys.stderr = os.fdopen(descriptor, "w", errors="backslashreplace")
    else:
        os.close(descriptor)


if __name__ == "__main__":
    run()
