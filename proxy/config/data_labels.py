"""Lists the data labels that a configuration gives and refuses."""

from proxy.config.schema import Config


def given_in(config: Config) -> frozenset[str]:
    """Returns the labels that some tool or knowledge collection gives to its results."""
    lists = [each.data_labels for each in config.tools.values()]
    lists += [each.data_labels for each in config.knowledge.collections.values()]
    return frozenset().union(*lists)


def refused_in(config: Config) -> frozenset[str]:
    """Returns the labels that some tool or upstream refuses."""
    lists = [each.refuse_labels for each in config.tools.values()]
    lists += [each.refuse_labels for each in config.upstreams.values()]
    return frozenset().union(*lists)
