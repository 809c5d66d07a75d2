"""Reading back what a plot shows."""

import numpy as np


def labelled(figure, label):
    (artist,) = [each for each in figure.axes[0].get_children() if each.get_label() == label]
    return artist


def line(figure, label="fit"):
    return labelled(figure, label).get_xydata().T


def points(figure):
    scatters = [c for c in figure.axes[0].collections if type(c).__name__ == "PathCollection"]
    return np.concatenate([np.asarray(each.get_offsets()) for each in scatters]).T


def band(figure, label, places):
    """The lower and the upper edge at some of its places."""
    x, y = np.concatenate([path.vertices for path in labelled(figure, label).get_paths()]).T
    return np.array([(y[x == at].min(), y[x == at].max()) for at in places]).T


def words(figure):
    ax = figure.axes[0]
    texts = [ax.get_title("left"), ax.get_xlabel(), ax.get_ylabel()]
    return " ".join([*texts, *(text.get_text() for text in ax.texts)]).replace("\n", " ")
