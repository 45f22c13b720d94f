//! The records, the fold and a lane's decisions, with no I/O and no clock.
