"""The reasons for leaving a model on torch."""


class Unsupported(Exception):
    """The fused backend would not compute what torch does for this model. The message says why.

    :param cure: a sentence, without its full stop, that tells the user how to avoid this
    """

    def __init__(self, reason: str, cure: str = "Undo that") -> None:
        super().__init__(reason)
        self.cure = cure


class NoGain(Unsupported):
    """The user can gain nothing by changing this model, and needs no notice."""
