"""What commands share: common flags, the configuration that they name, output, and the admin API's client.

The package lies below the features, so that a feature's own commands can use it.
"""
