"""The shared parts of commands: common flags, configuration loading, output, and the admin API's client."""
