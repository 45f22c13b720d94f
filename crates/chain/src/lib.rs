//! What sendonce asks of a chain, and the JSON-RPC providers that answer.
