"""The database work that runners share: sessions, transactions, checks and output tables."""
