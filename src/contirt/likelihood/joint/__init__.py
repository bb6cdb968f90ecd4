"""The likelihood by the items' covariance matrices, for the correlated residuals of occasions and two levels."""
