"""Makes a check's crash visible to the tests. Users get only an `unknown` finding, which a test could overlook."""

import contextlib
import logging


@contextlib.contextmanager
def check_crashes_written_to(stream):
    """Write the traceback of each check that raises to `stream`."""
    logger, handler = logging.getLogger("hpckit.checks.runner"), logging.StreamHandler(stream)
    handler.addFilter(lambda record: bool(record.exc_info))
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
