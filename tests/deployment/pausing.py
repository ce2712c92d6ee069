"""``fedvrl``, whose coordinator stops for good at the round that the first argument names."""

import logging
import sys
import threading

from fedvrl.cli.main import main


def pause(record):
    if record.getMessage().startswith(sys.argv[1]):
        print("Paused", flush=True)
        threading.Event().wait()
    return record.levelno > logging.DEBUG


if __name__ == "__main__":
    (log := logging.getLogger("fedvrl.coordinator")).addFilter(pause)
    log.setLevel(logging.DEBUG)
    main(sys.argv[2:])
