"""The methods of `Fit` that show it: text, plots and HTML."""


class Presenting:
    pass
