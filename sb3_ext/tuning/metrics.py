"""What a search maximises: the return, or a number in the ``info`` of each episode's last step."""

from dataclasses import dataclass
from statistics import fmean, pstdev

from sb3_ext._errors import UsageError, require_finite, suggestion
from sb3_ext.runs.score import SUCCESS, Score

_ALIASES = {"success_rate": SUCCESS, "mean_reward": None}


@dataclass(frozen=True)
class Metric:
    name: str | None = None
    """A key of ``info``, with a minus before it if it is to be minimised; or ``None`` for the return."""

    @classmethod
    def parse(cls, text: str | None) -> "Metric":
        if text is not None and not (isinstance(text, str) and text.strip("- ")):
            raise UsageError(f"metric must be success_rate, or a key of the env's info; got {text!r}.")
        return cls(text and _ALIASES.get(text, text))

    def mean(self, score: Score) -> float:
        return fmean(self._values(score))

    def std(self, score: Score) -> float:
        return pstdev(self._values(score))

    def _values(self, score: Score) -> list[float]:
        if self.name is None:
            return list(score.returns)
        key, sign = self.name.removeprefix("-"), -1 if self.name.startswith("-") else 1
        for info in score.final_infos:
            if key not in info:
                hint = suggestion(key, info) or f" Its numbers are: {', '.join(map(str, info)) or 'none'}."
                raise UsageError(f"The metric needs a number in info[{key!r}] at the last step of every episode.{hint}")
        return [require_finite(sign * info[key], f"in evaluation, info[{key!r}]") for info in score.final_infos]
