"""State aggregation: merges neighbouring states whose values doubles can hardly tell apart.

A policy may stay in such a cluster for 10^20 steps, so a bound that is perturbed at each step would be useless. One
that is constant on the cluster needs no slack there, since a mean of equal numbers is exact. Free movement within a
cluster only helps the agent, so the aggregated equations still bound the true ones.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from verishield.model.arrays import Floats, Ints, owners, positions, row_any, shares, starts
from verishield.synthesis.values.subsystem import Subsystem


def aggregated(sub: Subsystem, values: Floats, width: float) -> tuple[Subsystem, Ints]:
    """The clusters' equations, and each state's cluster. A choice joins those within `width` of it, relatively."""
    size, state_of = sub.size, owners(sub.choice_start)
    choice_of = owners(sub.branch_start)
    source, column = state_of[choice_of], sub.column[: len(choice_of)]
    count, inner = size, np.minimum(column, size - 1)
    cluster: Ints = np.arange(size)
    while True:
        low, high = np.full(count, np.inf), np.zeros(count)
        np.minimum.at(low, cluster, values[:size])
        np.maximum.at(high, cluster, values[:size])
        reach = high * (1 + width) + 1e-315
        here, there = cluster[source], cluster[inner]
        apart = (column >= size) | (low[there] > reach[here]) | (low[here] > reach[there])
        join = ~row_any(sub.branch_start, apart)[choice_of] & (here != there)
        if not join.any():
            break
        links = sparse.coo_array((np.ones(np.count_nonzero(join), bool), (here[join], there[join])), (count, count))
        count, joined = connected_components(links, directed=False)
        cluster = joined[cluster]
    column = np.r_[cluster, count + np.arange(len(sub.outside))][column]
    leaves = column != cluster[source]
    exits = np.flatnonzero(row_any(sub.branch_start, leaves))
    exits = exits[np.argsort(cluster[state_of[exits]], kind="stable")]
    branches, packed = positions(sub.branch_start, exits)
    branch_start = starts(np.add.reduceat(leaves[branches].astype(np.int32), packed[:-1]))
    branches = branches[leaves[branches]]
    return sub._replace(
        size=count,
        choice_start=starts(np.bincount(cluster[state_of[exits]])),
        branch_start=branch_start,
        column=column[branches].astype(np.int32),
        probability=shares(branch_start, np.maximum(sub.probability[branches], 1e-300)),
    ), cluster
