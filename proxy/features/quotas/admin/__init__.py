"""The admin route for spend, and the gauges of budgets."""
