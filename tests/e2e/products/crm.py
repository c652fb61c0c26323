"""The products' tools, which call a REST service."""

import os

import requests


def run_tool(name, arguments):
    path = f"/orders/{arguments['id']}" if name == "get_order" else "/export"
    response = requests.get(os.environ["CRM_URL"] + path)
    response.raise_for_status()
    return response.text
