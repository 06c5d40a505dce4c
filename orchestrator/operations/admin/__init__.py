"""Operations that set up, check and administer an installation."""
