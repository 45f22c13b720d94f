//! The chain's follower, as a lane's driver waits on it: it reads heads only while a height is wanted.

use sendonce_core::Input;

use crate::chain::BlockId;
use crate::roll_call::answering;
use crate::world::{Event, World};

#[derive(Clone, Debug, Default)]
pub struct Follower {
    /// The head that the providers agree on, or the last such.
    pub head: u64,
    /// The newest block that each provider has shown.
    tips: Vec<(&'static str, BlockId)>,
    is_silent: bool,
    /// It asks about once a block.
    has_asked: bool,
}

impl World {
    /// A block is due, whether or not one was made.
    pub fn wake_followers(&mut self) {
        for index in 0..self.instances.len() {
            self.instances[index].follower.has_asked = false;
            self.wait_for_head(index, true);
        }
    }

    /// What the driver does after each step.
    pub fn wait_for_head(&mut self, index: usize, is_block_due: bool) {
        let instance = &mut self.instances[index];
        let (epoch, wanted, follower) = (instance.epoch, instance.lane.wanted_height(), &mut instance.follower);
        if wanted.is_some_and(|height| height <= follower.head) {
            let head = follower.head;
            if instance.stalled_until <= self.dice.now {
                self.deliver(epoch, Input::Head(head));
            }
            return;
        }
        let is_overdue = wanted.is_some_and(|height| height <= self.chain.height());
        let is_asked_for = is_overdue || (is_block_due && (self.subscribed || wanted.is_some()));
        if is_asked_for && !std::mem::replace(&mut follower.has_asked, true) {
            let delay = self.latency();
            self.schedule(delay, Event::ReadHeads(epoch));
        }
    }

    pub fn read_heads(&mut self, epoch: u64) {
        let voters = self.roll_call().unwrap_or_default();
        let tips: Vec<_> = answering(&voters).map(|(voter, tip)| (voter.name, tip)).collect();
        let (agreed_height, chain) = (self.agreed_height(&voters), &self.chain);
        let Some(instance) = self.instances.iter_mut().find(|instance| instance.epoch == epoch) else { return };
        let (wanted, follower) = (instance.lane.wanted_height(), &mut instance.follower);
        let height = |block: BlockId| chain.blocks[block].height;
        // A header names only its parent, so a reorg shows only if the block that it replaced was read just before.
        let replaces = |new: BlockId, old: BlockId| {
            height(new) <= height(old) + 1 && chain.ancestor(new, height(old)).is_some_and(|block| block != old)
        };
        let is_reorg = tips
            .iter()
            .any(|(name, new)| follower.tips.iter().any(|(known, old)| known == name && replaces(*new, *old)));
        let was_silent = std::mem::replace(&mut follower.is_silent, tips.is_empty());
        if !tips.is_empty() {
            follower.head = agreed_height;
            follower.tips = tips;
        }
        let head = follower.head;
        let has_fallen_silent = follower.is_silent && !was_silent;
        if is_reorg || wanted.is_some_and(|height| height <= head || has_fallen_silent) {
            self.deliver(epoch, Input::Head(head));
        }
    }
}
