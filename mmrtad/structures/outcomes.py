"""The three outcomes for a file, by the one rule that `detect` and `eval` share."""

CAUTIOUS_EMPTY_THRESHOLD = 0.01
"""For a model whose validation could not choose one. Training starts with scores this low."""

MAX_LOST = 0.02
"""The fraction of validation's animal images that may be called empty."""

MIN_VALIDATION_ANIMALS = round(1 / MAX_LOST) - 1
"""With fewer animal images, even the lowest score among them is likely to lose more."""


def outcome(best_score: float, threshold: float, empty_below: float) -> str:
    """`animal`, `unsure` or `empty`, for a file whose best detection has this score."""
    if best_score >= threshold:
        return "animal"
    return "empty" if best_score < empty_below else "unsure"
