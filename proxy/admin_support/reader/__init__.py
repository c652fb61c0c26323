"""Runs slow reads of the audit log and the stores in a child process, so that they delay no call."""
