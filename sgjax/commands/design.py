"""Turns a request into its runs, and into the search or the tuning that will choose more."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from sgjax.commands.request import Request
from sgjax.config import grid, user_code
from sgjax.config.inputs import digest
from sgjax.config.runs import Run
from sgjax.engine import distributed
from sgjax.engine.users_code import all_inputs
from sgjax.models import hub
from sgjax.search import rounds
from sgjax.search.adaptive_seeds import AdaptiveSeeds
from sgjax.search.halving import SuccessiveHalving
from sgjax.search.threshold import ThresholdSearch
from sgjax.store.catalog import Catalog
from sgjax.store.directory import Store
from sgjax.store.merging import TRIALS
from sgjax.store.tabulate import planned_tables

T = TypeVar("T")


class Design:
    """Makes every check that needs the runs. What trains follows from the request alone.

    Attributes:
        runs: All that the sweep will train or, if it searches, those of the first round.
        trials: The directory of the tuning's runs.
        report_flags: The request's, without one that only the tuning was meant to read.
    """

    def __init__(self, request: Request, joined: bool = False) -> None:
        """With `joined`, all hosts make it together, and only process 0 reads the directory."""
        self._request = request
        self._joined = joined
        self._inputs = all_inputs(request.family)
        self.trials = Store(request.store.directory / TRIALS)
        self.report_flags = request.report_flags
        self.tuning: SuccessiveHalving | None = None
        self._tuned: Mapping[str, grid.Point] | None = None
        self.space = self._space_in(request.store)
        if measure := request.options.measure:
            user_code.load("measure", measure)  # A wrong name is refused before anything trains.
        with hub.progress_bars(request.options.progress):
            if request.goal.tune:
                # Without a search, --metric can only have been meant for the choice.
                extras = self.report_flags.extras
                meant = "select_by" if extras.select_by or request.goal.within else "metric"
                trials = self._space_in(self.trials)
                self.tuning = SuccessiveHalving(trials, request.goal, getattr(extras, meant))
                self.space = self.space._replace(given=self.tuning.others)
                self.report_flags = self.report_flags.without(meant)
            self.choose_runs()
        grid.check_effects(self.runs)
        if self.report_flags.options:
            self._on_leader(self._check_report_flags)

    def choose_runs(self, tuned: Mapping[str, grid.Point] | None = None) -> None:
        """Sets `runs` and `search`.

        `tuned` has each model's hyperparameters, once they are chosen.
        """
        goal = self._request.goal
        headline = self._request.family.headline
        self._tuned = tuned
        extras = self.report_flags.extras
        self.search: rounds.Search | None = None
        if goal.find is not None:
            self.search = threshold = ThresholdSearch(self.space, goal, extras, headline)
            self.runs = threshold.first_runs
            return
        self.runs = self.space.grid(self.space.given)
        if goal.within:
            self.search = AdaptiveSeeds(self.runs, goal, extras, headline)

    def _space_in(self, store: Store) -> rounds.SearchSpace:
        request = self._request
        catalog = Catalog(request.family, store, self._inputs, self._on_leader)

        def runs(given: Mapping[str, Any], points: Sequence[grid.Point]) -> list[Run]:
            tuned = self._tuned if store is request.store else None
            expanded = grid.expand(request.family, request.preset, given, points, tuned)
            if self._joined:
                distributed.check_same(digest([run.id for run in expanded]), "runs")
            return catalog.identify(expanded)

        return rounds.SearchSpace(
            request.family,
            request.given,
            lambda given: runs(given, request.points),
            lambda points: runs({}, points),
        )

    def _on_leader(self, work: Callable[[], T]) -> T:
        return distributed.broadcast(work) if self._joined else work()

    def _check_report_flags(self) -> None:
        """Checks the report's flags against the planned runs and those already stored."""
        request = self._request
        self.report_flags.extras.check(planned_tables(request.store, request.family, self.runs))
