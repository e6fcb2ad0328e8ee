"""What we hold a backend able to do, from four sources. No I/O."""

from gateway.config.traits import Traits
from gateway.fit.capabilities import resolve


class Beliefs:
    """A written key wins, then what the server reveals, then the profile.

    A refusal corrects any of them, since to go on believing could only fail more requests.
    """

    def __init__(self, name: str, written: Traits, profile: Traits) -> None:
        self._name = name
        self.written = written
        self._profile = profile
        self.reveal(Traits())

    def reveal(self, revealed: Traits) -> None:
        """Lessons go too: the server may have been started with other flags."""
        self.revealed, self._lessons = revealed, Traits()
        self._settle()

    def correct(self, lesson: Traits) -> bool:
        """Whether the lesson is news."""
        before, self._lessons = self.capabilities, lesson.over(self._lessons)
        self._settle()
        return self.capabilities != before

    def _settle(self) -> None:
        self.traits = self._lessons.over(self.written).over(self.revealed).over(self._profile)
        self.capabilities = resolve(self._name, self.traits)
