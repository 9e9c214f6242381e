"""The memory plan: where a model's layers go, and how large its context, pool and slots are.

`header` reads the facts of a model. The rest are pure functions of those, of free memory and of the settings.
"""
