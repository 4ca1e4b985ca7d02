"""Generated databases whose label follows one planted signal that generic aggregates largely miss.

Tune prompts on `development` only. Whoever tunes them should not read `held_out`.
"""
