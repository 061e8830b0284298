"""Text and lines that grow and shrink with their axes. Importing this imports Matplotlib."""

from typing import Any

from matplotlib.artist import Artist


class Zoom(Artist):
    """Treats the present sizes of the axes' text and lines as data units, at every draw.

    Matplotlib keeps them in points, so words would spill out of their boxes in a resized figure.
    """

    zorder = -1  # drawn before what it resizes

    def __init__(self, ax: Any) -> None:
        super().__init__()
        self._texts = [(text, text.get_fontsize()) for text in ax.texts]
        self._patches = [(patch, patch.get_linewidth()) for patch in ax.patches]
        self._ax = ax
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        scale = abs(self._ax.bbox.width / self._ax.viewLim.width) * 72 / self._ax.figure.dpi
        for text, size in self._texts:
            if text.get_fontsize() != (wanted := max(1.0, size * scale)):
                text.set_fontsize(wanted)
        for patch, width in self._patches:
            if patch.get_linewidth() != width * scale:
                patch.set_linewidth(width * scale)
