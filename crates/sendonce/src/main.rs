//! Sends blockchain transactions at most once, and never guesses their status.

fn main() {}
