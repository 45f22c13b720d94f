//! The append-only journal of sendonce, on SQLite or PostgreSQL.
