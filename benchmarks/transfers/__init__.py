"""Times copies, file loads and merges beside dlt, psql and pandas."""
