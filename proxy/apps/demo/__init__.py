"""`sidegate demo`: six example products that run against mock providers and mock business services."""
