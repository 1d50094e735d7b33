"""Counts once what a log shows several times: a progress bar's redrawings, and the lines of two log handlers."""

import numpy as np

from hpckit.readers.rows import Flags, Indices, Reading, Rows, by_writer, get, known, same_as_before, take

_COMPARED = (
    *("step", "loss", "epoch", "accuracy", "epoch_samples"),
    *("samples_per_s", "global_samples_per_s", "tokens_per_s", "global_tokens_per_s"),
)


def drop_repeats(reading: Reading) -> None:
    rows = reading.rows
    dropped = np.zeros(len(rows["_kind"]), bool)
    series: dict[object, list[int]] = {}
    for index in np.flatnonzero(np.bincount(rows["_kind"])).tolist():
        series.setdefault((reading.kinds[index].series, reading.kinds[index].split), []).append(index)
    for indices in series.values():
        kind, of_series = reading.kinds[indices[0]], np.isin(rows["_kind"], indices)
        for own in by_writer(rows, of_series):
            if kind.bar == "epochs":
                dropped[own[_not_closing(rows, own)]] = True
            elif kind.bar:
                dropped[own[:-1][_same(rows, own, ("step", "epoch", "_split", "_total"))]] = True
                dropped[own[_not_begun(rows, own)]] = True
                if kind.split not in (None, "train"):  # a training bar goes on showing the last validation
                    shown = own[~dropped[own]]
                    dropped[shown[1:][_same(rows, shown, ("loss", "accuracy"))]] = kind.loss is not None
            elif len(own) > 1 and any(
                name in rows and known(rows, name)[own[0]] for name in ("step", "loss", "accuracy")
            ):
                dropped[own[1:][_echoes(rows, own, kind.stepped)]] = True
    reading.rows = take(rows, ~dropped)


def _same(rows: Rows, own: Indices, names: tuple[str, ...]) -> Flags:
    same = np.ones(max(len(own) - 1, 0), bool)
    for name in names:
        if name in rows and same.any():
            same &= same_as_before(rows[name][own])
    return same


def _not_begun(rows: Rows, own: Indices) -> Flags:
    """At step 0 a bar that is used again still shows the last values of the epoch before."""
    stale: Flags = (get(rows, "step")[own] == 0) & np.append(False, same_as_before(get(rows, "loss")[own]))
    return stale


def _not_closing(rows: Rows, own: Indices) -> Flags:
    """Also marks `model.evaluate`, whose bar is that of training with another length, and follows the last epoch."""
    step, total, epoch = (get(rows, name)[own] for name in ("step", "_total", "epoch"))
    closing = np.flatnonzero(step >= total)
    again = np.append(False, epoch[closing][1:] == epoch[closing][:-1])
    trained = closing[np.maximum.accumulate(np.arange(len(closing)) * ~again)]
    rows["_split"][own[closing[total[closing] != total[trained]]]] = 2
    kept = np.zeros(len(own), bool)
    kept[closing] = ~np.append(again[1:] & same_as_before(total[closing]), False)[: len(closing)]
    return ~kept


def _echoes(rows: Rows, own: Indices, stepped: bool) -> Flags:
    """Without a step, equal lines may be a loss that has not moved. They are echoes only if all lines come so."""
    same = _same(rows, own, (*_COMPARED, "_split"))
    if stepped or not same.any():
        return same
    starts = np.flatnonzero(np.append(True, ~same))
    lengths = np.diff(starts, append=len(own))
    epochs = get(rows, "epoch")[own[starts]]
    if (np.diff(epochs) != 0).all() and not np.isnan(epochs).any() and (epochs % 1 == 0).all():
        return same
    times = int(np.bincount(lengths).argmax())
    if times == 1 or (lengths % times == 0).mean() < 0.9 or (len(lengths) == 1 and times > 2):
        return np.zeros_like(same)
    echoes: Flags = ((np.arange(len(own)) - np.repeat(starts, lengths)) % times > 0)[1:]
    return echoes
