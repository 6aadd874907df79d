"""Plans, reports and models as text, HTML and plots."""
