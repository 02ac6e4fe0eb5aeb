"""Simulators that call in over HTTP.

`protocol`, `values` and `access` are `POST /act` itself, and know of no server and no training. `server` and
`connections` listen, and `envs` shows a run its callers as envs.
"""
