"""Derives the concurrency of jobs from the toy task's log."""


def count_max_concurrency(calls, get_weight=lambda call: 1):
    """Return the largest total weight of the trials whose first and last calls enclose one instant."""
    calls_by_trial = {}
    for call in calls:
        calls_by_trial.setdefault(call["trial"], []).append(call)
    intervals = [
        (calls[0]["time"], calls[-1]["time"], get_weight(calls[0])) for calls in calls_by_trial.values()
    ]
    return max(
        sum(weight for start, end, weight in intervals if start <= instant <= end)
        for instant, _, _ in intervals
    )
