"""A run's report, and its dashboards."""
