"""The throughput of two runs, for the job and for each rank."""

from hpckit.checks.throughput import ID
from hpckit.comparison.side import Side
from hpckit.model.finding import Finding
from hpckit.model.units import format_rate

_SLOWER_BELOW = 0.7
_SHORTEST_S = 30


def job_rate(side: Side) -> float | None:
    """Samples a second, if that is what is known."""
    return side.pace.steady_rate() if side.pace and side.pace.counts_all_samples else None


def rank_rate(side: Side) -> float | None:
    """The job's rate shared among its ranks, so that the stages of a pipeline do not each count all samples."""
    rate, ranks = job_rate(side), side.recipe.world_size
    return rate / ranks if rate and ranks else None


def compare_rates(a: Side, b: Side) -> Finding:
    if a.pace is None or b.pace is None:
        lacking = "either run" if a.pace is b.pace else "A" if a.pace is None else "B"
        return Finding(ID, "unknown", f"no rate is known for {lacking}")
    rates = a.pace.steady_rate(), b.pace.steady_rate()
    message = f"{a.pace.format(rates[0])} in A, {b.pace.format(rates[1])} in B"
    if (a.pace.unit, a.pace.of_job) != (b.pace.unit, b.pace.of_job):
        return Finding(ID, "unknown", f"{message}, which do not measure the same")
    message += f" ({rates[1] / rates[0]:.2f}x)"
    of_a, of_b = rank_rate(a), rank_rate(b)
    if of_a and of_b:
        each = f"{format_rate(of_a, 'samples')} and {format_rate(of_b, 'samples')}"
        message += f"; for each rank {each} ({of_b / of_a:.2f}x)"
    # Other hardware may be as slow as it likes.
    places = {(plan.site, plan.nodes, plan.ranks_per_node) if (plan := side.recipe.plan) else None for side in (a, b)}
    long_enough = min(a.pace.seconds.sum(), b.pace.seconds.sum()) >= _SHORTEST_S
    if len(places) == 1 and None not in places and long_enough and rates[1] < _SLOWER_BELOW * rates[0]:
        fix = "`hpckit check` B for a straggler, and compare the nodes, the versions and the variables"
        return Finding(ID, "warn", f"{message}, on the same site and layout", fix=fix)
    return Finding(ID, "pass", message)
