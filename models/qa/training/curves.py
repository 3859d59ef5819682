"""A run's learning curves as a picture."""

import io

from framesift.models.qa.run import Run


def draw_curves(run: Run) -> bytes:
    """A PNG of the losses and the validation figure, with the best epoch marked."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    history, best = run.history, run.best_of(run.history)
    epochs = [epoch.epoch for epoch in history]
    figure = Figure(figsize=(9, 3.4), dpi=110, layout="constrained")
    losses, figures = figure.subplots(1, 2)
    losses.plot(epochs, [epoch.train_loss for epoch in history], ".-", color="C0", label="training")
    losses.plot(epochs, [epoch.val_loss for epoch in history], ".-", color="C1", label="validation")
    figures.plot(epochs, [epoch.val_figure for epoch in history], ".-", color="C1")
    label = f"best: {best.val_figure:.3f} in epoch {best.epoch}"
    figures.plot(best.epoch, best.val_figure, "o", color="black", fillstyle="none", markersize=10, label=label)
    for axes, title in ((losses, "loss"), (figures, f"validation {run.task.metric}")):
        axes.set(title=title, xlabel="epoch")
        axes.set_ylim(bottom=0, top=axes.get_ylim()[1] * 1.05)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
