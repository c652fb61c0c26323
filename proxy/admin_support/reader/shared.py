"""The reader processes that all routes share. Neither is started before its first job.

There are two, so that a long search does not stop the charts.
"""

from proxy.admin_support.reader.worker import Worker

FOR_TOTALS, FOR_SEARCHES = Worker(), Worker()
