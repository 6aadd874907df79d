"""Ridge as a mixed model: the spectrum of its contrasts, the criteria that choose alpha, and the posterior."""
