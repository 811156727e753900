"""The benchmark's workloads, in named sets. To add a workload, add a `Workload` to the list in one of the modules."""

from workloads import analysis, events, first, flights, h2o, joins, reshaping, tpch
from workloads.model import Workload

EVERYDAY = [
    *first.FIVE,
    *first.FURTHER,
    *analysis.WORKLOADS,
    *joins.WORKLOADS,
    *reshaping.WORKLOADS,
    *events.WORKLOADS,
    *flights.WORKLOADS,
]
# The names in each set. `first` is a part of `everyday`.
SETS = {
    "first": [workload.name for workload in first.FIVE],
    "everyday": [workload.name for workload in EVERYDAY],
    "tpch": list(tpch.NUMBERS),
    "h2o": [workload.name for workload in h2o.WORKLOADS],
}
NAMES = list(dict.fromkeys(name for names in SETS.values() for name in names))


def find(name: str) -> Workload:
    """A TPC-H workload is built only when it is asked for, since its query may have to be fetched first."""
    if name in tpch.NUMBERS:
        return tpch.workload(name)
    return {workload.name: workload for workload in (*EVERYDAY, *h2o.WORKLOADS)}[name]
