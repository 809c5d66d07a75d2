"""The numbers by which a model chooses among a kernel's formulas. They have no order."""

# Variance functions, for families.py: μ, μ(1 - μ), μ², μ + μ² / theta, and 1.
POISSON, BINOMIAL, GAMMA, NEGATIVE_BINOMIAL, GAUSSIAN = range(5)
LOGIT, PROBIT, LOG, INVERSE, CLOGLOG, IDENTITY = range(6)  # links
PLAIN, HC2, HC3, CLUSTER, BARTLETT = range(5)  # sums of scores, for scores.py
