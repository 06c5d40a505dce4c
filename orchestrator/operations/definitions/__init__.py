"""Operations that validate, infer and store process definitions."""
