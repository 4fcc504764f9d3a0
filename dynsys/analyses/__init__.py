"""A module or a folder for each analysis, with its own findings, panels, tables and checker.

They import only `dynsys.toolkit`, as a user's own would.
"""
