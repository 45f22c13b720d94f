//! The sendonce service. It runs lanes, and puts HTTP, MCP, the console and webhooks over one service layer.

pub mod audit;
mod bells;
mod catalog;
pub mod check;
pub mod clock;
pub mod config;
mod console;
mod http;
mod lane_mirror;
mod lanes;
mod mcp;
mod metrics;
mod refusal;
mod registration;
mod routes;
mod server;
mod service;
mod webhooks;

pub use config::{Config, ConfigError};
pub use refusal::{Refusal, RefusalKind};
pub use server::{Instance, Server, StartError};
pub use service::create_first_key;
