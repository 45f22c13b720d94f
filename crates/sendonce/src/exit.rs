//! Which exit code an error gets.

use std::process::ExitCode;

use sendonce_client::Error;

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const UNKNOWN: u8 = 3;

/// An error that states its exit code. Any other is judged by [`code`].
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// The command line is wrong, and nothing was sent.
    #[error("{0}")]
    Usage(String),
    /// The work may or may not have been done.
    #[error("{0}")]
    Unknown(String),
}

pub fn code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match (error.downcast_ref::<Exit>(), error.downcast_ref::<Error>()) {
        (Some(Exit::Usage(_)), _) | (None, Some(Error::Invalid(_))) => USAGE,
        (Some(Exit::Unknown(_)), _) => UNKNOWN,
        (None, Some(error)) if !is_refusal(error) => UNKNOWN,
        (None, _) => FAILED,
    })
}

/// Whether the server gave a lasting no, as opposed to no usable answer.
pub fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Http { .. }) && !error.is_temporary()
}
