"""What all displays share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TypeAlias

from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"  # by name, as matplotlib is optional
MAIN, MUTED, ACCENT = "#1f6fb2", "#8c8c8c", "#d1495b"


def check_estimator(estimator: object, kind: type) -> None:
    """Refuse anything but a fitted estimator of the given kind."""
    if not isinstance(estimator, kind):
        raise TypeError(
            f"This plot needs a fitted {kind.__name__}, not {type(estimator).__name__}. Pass a "
            "Pipeline's last step, a search's best_estimator_ or a model's first_stage_."
        )
    check_is_fitted(estimator)


def shorten(text: str) -> str:
    """Fit a label on one short line. Its end stays, since that is where names often differ."""
    text = " ".join(text.split())
    return text if len(text) <= 45 else f"{text[:32]}…{text[-12:]}"


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the rows of a plot, from the top down, and shade every other one."""
    for row in range(1, len(labels), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=MUTED, alpha=0.1, linewidth=0, zorder=0)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)


class Display(ABC):
    """Holds what to draw, and draws it on request."""

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw the display, and keep the axes and figure as ``ax_`` and ``figure_``.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        self
            The display.
        """
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    'Plots need matplotlib: install it, or skherd with the extra ".[plot]".'
                ) from error
            _, ax = plt.subplots(layout="constrained")
        self._draw(ax)
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...
