//! An in-process EVM chain with a strict pool and switches for faults.
