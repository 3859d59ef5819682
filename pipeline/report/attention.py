"""Where a model looked, ready to draw: on the report's cards, and in the plot of an answer."""

import numpy as np

from framesift.models.qa.scoring.answers import Answer
from framesift.schemas.questions.question import words

DIMMEST = 0.15
MOST_WORDS, MOST_LETTERS = 30, 24  # a longer question shows its last words, which the answer follows from
Rows = list[tuple[str, np.ndarray]]


def explain_grid(cells: np.ndarray) -> str:
    return f"A frame's {cells.size} cells share 100%, and brighter is more. No focus gives each {1 / cells.size:.0%}."


def explain_rows(answer: Answer) -> str:
    if any(dims == ("word", "sample") for dims, _ in answer.attention.values()):
        return "A row says how much each frame counted as a word was read. One word's rows share 100%."
    return f"A row says how much each frame counted in a stream. No focus gives each {1 / len(answer.frame_index):.0%}."


def darkest(rows: Rows) -> float:
    """The weight that gets the full colour. An even spread should look pale."""
    return max(max(float(weights.max()), 3 / len(weights)) for _, weights in rows)


def maps_of(answer: Answer) -> tuple[dict[str, np.ndarray], Rows]:
    """The grids of weights over each frame, and the rows of weights over the samples."""
    grids, rows = {}, []
    for name, (dims, weights) in answer.attention.items():
        if dims == ("sample", "y", "x") and weights[0].numel() > 1:  # one cell leaves nothing to choose
            grids[name] = weights.numpy()
        elif dims == ("sample",):
            rows.append((name, weights.numpy()))
        elif dims == ("word", "sample"):
            labels = (f"{name}: {word[:MOST_LETTERS]}" for word in words(answer.question))
            rows += list(zip(labels, weights.numpy(), strict=False))[-MOST_WORDS:]
    return grids, rows


def lit(picture: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Dims each cell of the picture by its weight. The networks see the whole frame, so the cells tile it."""
    height, width = picture.shape[:2]
    # One scale for all frames, so that no focus is dim. The root lets a share of a few percent show.
    light = DIMMEST + (1 - DIMMEST) * np.sqrt(cells)
    light = light[np.arange(height) * len(cells) // height][:, np.arange(width) * cells.shape[1] // width]
    return ((picture * 0.75 + 64) * light[..., None]).astype(np.uint8)  # lifted, so that it shows on black too
