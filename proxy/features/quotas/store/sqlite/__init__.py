"""The quota store without Redis: counters in memory, with spend and slow buckets saved in SQLite."""
