"""The checks with which `validate` predicts a failure, without running or changing anything."""
