"""The admin port: health checks, metrics, the admin API and the console.

A feature's or an app's own routes and gauges are in its folder, in `admin.py` or `admin/__init__.py`.
"""
