"""A job on a Dask cluster. Dask places the tasks; this adds what Beam's runner for it lacks."""
