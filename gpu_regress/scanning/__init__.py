"""Responses against each of many candidates in turn, with covariates that all the fits share."""
