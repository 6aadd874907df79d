"""The ways of solving. Each plans its passes and runs them, behind the `Method` protocol in base.py."""
