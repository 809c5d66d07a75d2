"""The numbers by which a model chooses among a kernel's formulas. They have no order."""

POISSON, BINOMIAL, GAMMA = range(3)  # variance functions, for families.py: μ, μ(1 - μ) and μ²
LOGIT, PROBIT, LOG, INVERSE = range(4)  # links
PLAIN, HC2, HC3, CLUSTER, BARTLETT = range(5)  # sums of scores, for scores.py
