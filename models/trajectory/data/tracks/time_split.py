"""Chronological split of recordings. Rows are split before windowing, so no frame is in two splits."""

import numpy as np

from ....common.splits import SPLITS, DataSplit
from ..track_file import Tracks

TRAIN, VAL, TEST = range(len(SPLITS))


def split_by_time(
    tracks: Tracks, val_fraction: float, test_fraction: float, window_length: int
) -> dict[DataSplit, Tracks]:
    """Split each recording into train, val and test, in that order. `tracks` must be uniformly sampled.

    If `test_fraction` is 0, the test split is empty.
    """
    fractions = (val_fraction, test_fraction)
    _, first_rows, frame_by_row = np.unique(tracks.frames, return_index=True, return_inverse=True)
    _, recording_by_frame, lengths = np.unique(
        tracks.recordings[first_rows], return_inverse=True, return_counts=True
    )
    val_lengths, test_lengths = (np.round(fraction * lengths).astype(int) for fraction in fractions)
    train_lengths = lengths - val_lengths - test_lengths
    is_short = np.minimum(val_lengths, train_lengths) < window_length
    min_test_length = window_length if test_fraction else 0
    is_short |= test_lengths < min_test_length

    # In a short recording, val and test get one window each, provided that one remains for train.
    val_lengths, test_lengths = (
        np.maximum(val_lengths, window_length),
        np.maximum(test_lengths, min_test_length),
    )
    is_train_only = lengths - val_lengths - test_lengths < window_length
    val_lengths[is_train_only] = test_lengths[is_train_only] = 0
    remaining_frames = lengths.cumsum()[recording_by_frame] - np.arange(len(recording_by_frame))
    is_test = remaining_frames <= test_lengths[recording_by_frame]
    is_val_or_test = remaining_frames <= (val_lengths + test_lengths)[recording_by_frame]
    split_by_frame = np.select([is_test, is_val_or_test], [TEST, VAL])

    # Splitting short clips would discard most of their windows, so entire clips are assigned, in order.
    clips = np.flatnonzero(is_short & (lengths >= window_length))
    val_count, test_count = (max(int(fraction > 0), round(fraction * len(clips))) for fraction in fractions)
    if len(clips) > val_count + test_count:
        split_by_clip = np.full(len(lengths), -1)
        split_by_clip[clips] = np.repeat(
            [TRAIN, VAL, TEST], [len(clips) - val_count - test_count, val_count, test_count]
        )
        clip_splits = split_by_clip[recording_by_frame]
        split_by_frame = np.where(clip_splits < 0, split_by_frame, clip_splits)
    split_by_row = split_by_frame[frame_by_row]
    return {split: tracks.select_rows(split_by_row == index) for index, split in enumerate(SPLITS)}
