"""The reasons for leaving a model on torch."""


class Unsupported(Exception):
    """The fused backend would not compute what torch does for this model. The message says why."""


class SourceChanged(Unsupported):
    """The code that a fused engine mirrors has been edited or overridden."""
