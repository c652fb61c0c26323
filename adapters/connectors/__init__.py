"""Ways to reach the systems behind tools. Each imports its driver only when it is configured."""
