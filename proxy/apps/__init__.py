"""The clients of the pipeline. They add endpoints and tools through `Feature`, and make subrequests."""
