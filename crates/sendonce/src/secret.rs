//! Randomness for new secrets.

use anyhow::{Result, anyhow};

pub fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(bytes)
}

pub fn random_hex<const BYTES: usize>() -> Result<String> {
    Ok(alloy_primitives::hex::encode(random::<BYTES>()?))
}
