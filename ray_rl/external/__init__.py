"""Simulators that call in over HTTP.

`protocol`, `values` and `access` are `POST /act` itself, and know of no server and no training. `listener` and
`connections` carry it over HTTP. `server` holds a run's requests, and `envs` shows the run its callers as envs.
"""
