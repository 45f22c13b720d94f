//! The sendonce service: lanes, HTTP, MCP, console and webhooks.
