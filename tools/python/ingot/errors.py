"""What the package raises."""


class Error(Exception):
    """The base of Ingot's errors."""


class CaptureError(Error):
    """A model could not be recorded faithfully."""


class CompileError(Error):
    """The compiler refused a model, a file or an option."""


class CompileWarning(UserWarning):
    """The compiler went on, but did something that the user should know of, such as guess."""


class RunError(Error):
    """A call had unfit inputs, or the model failed one of its checks."""
