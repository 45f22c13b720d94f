//! Each part by itself, on a context and an output, and then the whole lane. Long stories are the simulator's.

mod approval;
mod chain_view;
mod commands;
mod confirmer;
mod dispute;
mod evidence;
mod expiry;
mod final_blocks;
mod fixture;
mod impossible;
mod paid_before;
mod projection;
mod queue;
mod reconciler;
mod relayer;
mod sender;
mod slot;
mod whole_lane;
