"""Operations that submit, restart and control batches."""
