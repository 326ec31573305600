"""The ways in which a run ends before the model does."""


class Stop(BaseException):
    """Ends a run early. It is not an Exception, so that it passes the model's own handlers."""


class Failure(Stop):
    """The run cannot go where it was sent."""


class DeadEnd(Failure):
    """Nor could a run with any other example."""


class Mismatch(Stop):
    """The model did something else than in an earlier run that had the same answers."""


class Refusal(Stop):
    """Carries a CaptureError past the model's handlers."""
