"""The benchmark of `skip_unchanged`, beside dbt."""
