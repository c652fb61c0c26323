"""Five example products, against stand-in upstreams."""
