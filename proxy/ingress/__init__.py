"""The ingresses of the pipeline. Each reads one kind of request, and responds in that request's protocol."""
