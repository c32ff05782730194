"""Binary segmentation of counts, which are indexed by step, context and outcome."""

from scipy.special import xlogy

from verishield.theory.pomdp.model import Floats


def deviance(tables: Floats) -> Floats:
    """Minus twice the log-likelihood of each table, by context and outcome, if each context has one law."""
    totals = tables.sum(axis=-1)
    result: Floats = 2 * (xlogy(totals, totals).sum(axis=-1) - xlogy(tables, tables).sum(axis=(-2, -1)))
    return result


def contrast(counts: Floats, cut: int) -> float:
    """How far the deviance falls if the steps before `cut` and the rest have laws of their own."""
    return float(_fall(counts[:cut].sum(axis=0), counts.sum(axis=0)))


def _fall(before: Floats, whole: Floats) -> Floats:
    return deviance(whole) - deviance(before) - deviance(whole - before)


def best_cut(counts: Floats, shortest: int) -> tuple[int, float]:
    """The last cut of the greatest contrast that leaves `shortest` steps on each side, and that contrast."""
    sums = counts.cumsum(axis=0)
    falls = _fall(sums[shortest - 1 : len(counts) - shortest], sums[-1])[::-1]
    return len(counts) - shortest - int(falls.argmax()), float(falls.max())


def cuts(counts: Floats, shortest: int, penalty: float) -> list[int]:
    """Cut at the best step, and then each part likewise, for as long as the contrast exceeds `penalty`."""
    found, parts = list[int](), [(0, len(counts))]
    while parts:
        start, end = parts.pop()
        if end - start >= 2 * shortest:
            cut, fall = best_cut(counts[start:end], shortest)
            if fall > penalty:
                found.append(start + cut)
                parts += [(start, start + cut), (start + cut, end)]
    return sorted(found)
