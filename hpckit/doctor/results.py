"""What the ranks of the doctor's job recorded."""

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Evidence, Finding
from hpckit.records.processes import Process, rank_numbers
from hpckit.records.run_records import RunRecords
from hpckit.store.files import Record, parse_records, read_bytes

Results = list[tuple[Process, Record]]


class Examined:
    def __init__(self, observed: RunRecords) -> None:
        if observed.plan is None:
            raise HpckitError(f"{observed.directory.plan_file} is damaged. Run `hpckit doctor` again.")
        self.observed, self.plan, self.ranks = observed, observed.plan, observed.ranks
        self.several_hosts = len({rank.host for rank in self.ranks}) > 1
        self._stages = list(map(_stages_of, self.ranks))
        self.ran = any(self._stages) and len(self.ranks) >= self.plan.world_size

    def stage(self, name: str) -> Results:
        return [(rank, stages[name]) for rank, stages in zip(self.ranks, self._stages, strict=True) if name in stages]

    def not_reached(self, name: str) -> Finding:
        return Finding(name, "unknown", "the job did not get this far")


def _stages_of(rank: Process) -> dict[object, Record]:
    """Not through `read_events`, to which `mpi` is an event of the probe's, with other fields."""
    return {stage.get("event"): stage for stage in parse_records(read_bytes(rank.record.with_suffix(".doctor.json")))}


def failure(name: str, results: Results, message: str, fix: str) -> Finding:
    evidence = [
        Evidence(str(rank.log), None, f"{rank.name}: {found['error']}") for rank, found in results if "error" in found
    ]
    return Finding(name, "fail", message, rank_numbers([rank for rank, _ in results]), evidence[:2], fix)
