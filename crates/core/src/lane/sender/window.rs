//! How many slots may be in flight. It grows while the nodes take them all, and shrinks to what a full pool holds.

use crate::Position;
use crate::lane::context::Context;
use crate::lane::strategy::FIRST_WINDOW;
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(super) struct Window {
    size: usize,
    max: usize,
    pool_full_at: Option<Instant>,
}

impl Window {
    pub fn new(max: usize) -> Self {
        Self { size: FIRST_WINDOW.min(max), max, pool_full_at: None }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether the nodes are expected to have room for this position.
    pub fn holds(&self, cx: &Context, position: Position) -> bool {
        cx.model.places_ahead(position) < self.size as u64
    }

    /// A pool had no room for this position.
    pub fn shrink_to(&mut self, cx: &Context, position: Position) {
        if cx.model.is_ordered() {
            self.size = usize::try_from(cx.model.places_ahead(position)).unwrap_or(usize::MAX).clamp(1, self.size);
            self.pool_full_at = Some(cx.now.instant);
        }
    }

    /// The nodes took everything up to this position.
    pub fn grow_if_filled(&mut self, cx: &Context, position: Position) {
        if self.holds(cx, position.saturating_add(1)) {
            return;
        }
        let factor = match self.pool_full_at {
            None => 8,
            Some(at) if cx.since(at) >= cx.pace().stuck => 2,
            Some(_) => 1,
        };
        self.size = self.size.saturating_mul(factor).min(self.max);
    }
}
