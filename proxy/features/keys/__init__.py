"""Keys that Sidegate issues at run time, to an operator or to an agent that delegates."""
