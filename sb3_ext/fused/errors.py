"""The reasons for leaving a model on torch."""


class Unsupported(Exception):
    """The fused backend would not compute what torch does for this model. The message says why.

    :param cure: it ends the sentence "To use the faster fused backend, ..."
    """

    def __init__(self, reason: str, cure: str = "undo that") -> None:
        super().__init__(reason)
        self.cure = cure


class NoGain(Unsupported):
    """The user can gain nothing by changing this model, and needs no notice."""
