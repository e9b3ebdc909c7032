"""Starting and reaching dask clusters: local processes, the jobs of a queue system, or a given scheduler.

Each module is imported on its own, so that workers can be started before anything heavy is loaded.
"""
