"""Neural networks, written once for every backend, and what converts their inputs and outputs.

A `ModuleSpec` describes a policy, a `Network` builds it from an `RLModule`, and a `BatchPolicy` acts with it. The
built-in module is an `Encoder` (a tokenizer, then an optional recurrent core) followed by heads. `parts/` has those,
`layers/` and `cores/` what they are built from, and `spaces/` the conversions of observations and actions.
"""
