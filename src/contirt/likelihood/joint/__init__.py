"""The likelihood by the items' covariance matrices, for the many correlated residuals of occasions and of two levels."""
