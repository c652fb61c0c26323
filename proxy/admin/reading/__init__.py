"""Reading the log and the record of spend for the console, in a process of its own."""
