"""Finds sensitive values and prompt injection in text, and masks or replaces the values. It does no I/O.

A `Scanner` runs detectors over a text and returns spans. An `Editor` applies the action that policy chose
for each kind of value. A `Scrubber` cleans what Sidegate itself writes down.

Three terms recur. A *label* is the text before a value that says what it is, such as "phone:" or a JSON
key. A *cue* is weaker evidence of the same sort, such as "reach me at". A *hint* is a cheap pattern that
matches every text in which a detector could find a value, so that other texts are skipped.
"""
