import contextlib


@contextlib.contextmanager
def interpreted(m):
    yield
