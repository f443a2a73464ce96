"""What reading a log finds out besides its rows. The surveys of its files add up to that of the whole."""

from dataclasses import dataclass, field

from raysys.config import Settings
from raysys.data.problems import Problems
from raysys.data.ratings import Ratings, Scale, check_ratings, scale_of


@dataclass
class Survey:
    rows: int = 0
    guests: int = 0  # rows without a user
    columns: dict[str, str | None] = field(default_factory=dict)  # each header's role, if it has one in any file
    ratings: Ratings = field(default_factory=Ratings)
    test_ratings: Ratings = field(default_factory=Ratings)
    problems: Problems = field(default_factory=Problems)

    def add(self, later: Survey) -> None:
        self.rows, self.guests = self.rows + later.rows, self.guests + later.guests
        self.columns |= {header: role or self.columns.get(header) for header, role in later.columns.items()}
        self.ratings.add(later.ratings)
        self.test_ratings.add(later.test_ratings)
        for problem in later.problems.found.values():
            self.problems.add(problem)

    def conclude(self, origin: str, settings: Settings, *, uses_tests: bool, may_be_empty: bool = False) -> Scale:
        """The scale of the ratings, unless there are problems to raise.

        Test rows give the scale only to a reader that `uses_tests`, and only if no other row has a rating.
        """
        if not self.problems and self.rows == self.guests and (self.guests or not may_be_empty):
            self.problems.note(origin, "user_id is empty in every row" if self.guests else "the table is empty")
        used = Ratings()
        used.add(self.ratings)
        used.add(self.test_ratings if uses_tests else Ratings())
        scale = scale_of(self.ratings if self.ratings.steps else used, settings, self.problems)
        check_ratings(used, scale, settings, self.problems)
        self.problems.report()
        return scale
