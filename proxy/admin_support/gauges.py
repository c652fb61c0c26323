"""Builds the gauges that a feature's `admin.py` returns when metrics are scraped."""

from collections.abc import Mapping

from prometheus_client.core import GaugeMetricFamily, Metric


def gauge(
    name: str,
    text: str,
    labels: list[str],
    values: Mapping[tuple[str], float] | Mapping[tuple[str, str], float],
) -> Metric:
    """Returns the gauge `sidegate_<name>`, with a value for each tuple of label values."""
    gauge = GaugeMetricFamily(f"sidegate_{name}", text, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
