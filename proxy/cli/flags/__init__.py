"""The flags of each group of commands. They import none of the commands' code."""
