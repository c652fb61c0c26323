"""`sidegate tools pin`, `diff` and `accept`, which write the pin file and compare it with the servers."""
