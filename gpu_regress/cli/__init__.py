"""The command line. Numerical libraries are imported only once a command needs them."""

import gc
import signal


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    from gpu_regress.cli.commands import app

    # A scheduler's request to stop cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="gpu-regress")
    finally:
        gc.freeze()  # so that Python does not collect them at exit
