"""Works out in memory the totals, histories and data labels that a sidecar keeps in its stores.

A record may lack what a fact is made of. Each fact is therefore known as the least and the most that it can
be, and a decision is certain if policy decides alike at both ends of every fact.
"""
