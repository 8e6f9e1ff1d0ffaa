"""What all displays share."""

from abc import ABC, abstractmethod
from typing import Any, Self

MAIN, MUTED, ACCENT = "#1f6fb2", "#8c8c8c", "#d1495b"


class Display(ABC):
    """Holds what to draw, and draws it on request."""

    def plot(self, ax: Any = None) -> Self:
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
    def _draw(self, ax: Any) -> None: ...
