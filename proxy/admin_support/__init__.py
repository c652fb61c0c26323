"""The shared parts of admin routes: route and access types, parameters, responses, gauges and the reader."""
