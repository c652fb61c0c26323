"""Six example products, against stand-in upstreams."""
