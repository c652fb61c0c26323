"""The benchmarks. `run` measures Sidegate beside a bare relay, and `peers` beside other proxies."""
