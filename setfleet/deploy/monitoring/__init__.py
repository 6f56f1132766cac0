"""What people watch a run with: metrics, dashboards, alerts and the drawings of a report."""
