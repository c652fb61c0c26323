"""The flags of the core's commands, by group. These modules import none of the commands' code."""
