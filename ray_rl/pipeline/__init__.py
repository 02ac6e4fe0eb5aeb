"""How steps reach the learner: from a source, through a store, on a schedule.

An algorithm chooses each of the three by the classes that its settings extend, and `choice` reads that off. The rest of
the engine asks these objects what to do, and never what kind of algorithm it runs.
"""
