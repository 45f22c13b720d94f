//! Every ordering of a small case, where the seeded runs only sample large ones.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use sendonce_core::Effect;
use sendonce_core::port::{Conditions, Query};

use crate::chain::{BLOCK_TIME, Kind};
use crate::check::{Broken, Checked};
use crate::dice::Dice;
use crate::instance::silence;
use crate::people::Plan;
use crate::roll_call::Provider;
use crate::world::{Event, World};

const INTENTS: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Move {
    Request,
    /// A pending effect is carried out and answered.
    Serve(usize),
    /// A broadcast reaches the node, and its reply is lost.
    LoseReply(usize),
    Mine,
    /// The newest block is replaced by an empty one, and its transactions are dropped.
    Reorg,
    Crash,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
struct Spent {
    requests: usize,
    blocks: u64,
    crashed: bool,
    lost_reply: bool,
    reorged: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Explored {
    pub states: usize,
    /// The states with no move left, from each of which the lane had to finish.
    pub ends: usize,
}

/// Two intents on an account, with this many blocks, one crash, one lost reply and one reorg, each wherever it can
/// fall.
pub fn explore(blocks: u64) -> Result<Explored, Broken> {
    let mut dice = Dice::new(0, 0);
    dice.stop_faults();
    let mut world = World::new(Kind::Account, dice);
    (world.rules.confirmations, world.rules.max_in_flight, world.providers) = (1, INTENTS, vec![Provider::default()]);
    (world.jitter, world.subscribed, world.works) = (1, false, vec![Plan::default(); INTENTS]);
    world.limits = Default::default();
    world.conditions = Conditions { block_time: Some(BLOCK_TIME), steady: true, ..Conditions::default() };
    world.start(0)?;
    world.take_steps()?;
    let (mut seen, mut explored) = (HashSet::new(), Explored::default());
    let mut open = vec![(world, Spent::default(), Vec::new())];
    while let Some((mut world, spent, path)) = open.pop() {
        let after =
            |path: &[Move], broken: Broken| Broken { detail: format!("{} after {path:?}", broken.detail), ..broken };
        let moves = world.moves(spent, blocks);
        for next in moves.iter().copied() {
            let (mut world, mut spent, path) = (world.clone(), spent, [path.as_slice(), &[next]].concat());
            world.make(next, &mut spent).map_err(|broken| after(&path, broken))?;
            if seen.insert(world.fingerprint(spent)) {
                open.push((world, spent, path));
            }
        }
        explored.states += 1;
        if moves.is_empty() {
            explored.ends += 1;
            world.schedule(BLOCK_TIME, Event::Block);
            world.calm().and_then(|()| world.check_all_paid()).map_err(|broken| after(&path, broken))?;
        }
    }
    Ok(explored)
}

/// Prices and balances never change here, so the moment at which they are read makes no difference.
fn is_immediate(event: &Event) -> bool {
    match event {
        Event::Serve(_, effect) => {
            matches!(effect, Effect::Ask(Query::Fees | Query::Balance { .. } | Query::CancelUnits))
        }
        _ => true,
    }
}

impl World {
    fn moves(&self, spent: Spent, blocks: u64) -> Vec<Move> {
        let mut moves = Vec::new();
        for (index, (_, event)) in self.events.iter().enumerate() {
            moves.push(Move::Serve(index));
            if matches!(event, Event::Serve(_, Effect::Broadcast(_))) && !spent.lost_reply {
                moves.push(Move::LoseReply(index));
            }
        }
        moves.extend((spent.requests < INTENTS && self.journal.accepts_work()).then_some(Move::Request));
        moves.extend((spent.blocks < blocks).then_some(Move::Mine));
        moves.extend((spent.blocks > 0 && !spent.reorged).then_some(Move::Reorg));
        moves.extend((!spent.crashed).then_some(Move::Crash));
        moves
    }

    fn make(&mut self, next: Move, spent: &mut Spent) -> Checked {
        match next {
            Move::Request => {
                self.request(spent.requests);
                spent.requests += 1;
            }
            Move::Serve(index) | Move::LoseReply(index) => {
                if let (_, Event::Serve(epoch, effect)) = self.events.remove(index) {
                    let (reply, lost) = (self.serve(&effect), matches!(next, Move::LoseReply(_)));
                    spent.lost_reply |= lost;
                    self.deliver(epoch, if lost { silence(&effect) } else { reply });
                }
            }
            Move::Mine => {
                spent.blocks += 1;
                self.dice.now += BLOCK_TIME;
                self.mine()?;
            }
            Move::Reorg => {
                spent.reorged = true;
                let pool = std::mem::take(&mut self.chain.pool);
                self.chain.head = self.chain.blocks[self.chain.head].parent;
                self.chain.mine(&mut self.dice);
                self.chain.pool = pool;
            }
            Move::Crash => {
                spent.crashed = true;
                self.instances.clear();
                // Of what the dead instance had asked for, only a broadcast can still change anything.
                self.events.retain(|(_, event)| matches!(event, Event::Serve(_, Effect::Broadcast(_))));
                self.start(0)?;
            }
        }
        self.take_steps()
    }

    fn take_steps(&mut self) -> Checked {
        let now = self.dice.now;
        loop {
            if let Some(due) = self.instances.iter().position(|instance| instance.step_at.is_some_and(|at| at <= now)) {
                self.step(due)?;
            } else if let Some(index) = self.events.iter().position(|(_, event)| is_immediate(event)) {
                let (_, event) = self.events.remove(index);
                self.happen(event)?;
            } else {
                return Ok(());
            }
        }
    }

    fn check_all_paid(&self) -> Checked {
        crate::check::require!((0..INTENTS).all(|work| self.chain.is_paid(work)), "it finishes", "work is unpaid");
        Ok(())
    }

    /// Orderings that lead to the same state need following only once. A lane's memory stands for its journal.
    fn fingerprint(&self, spent: Spent) -> u64 {
        let lanes: Vec<_> =
            self.instances.iter().map(|instance| (&instance.lane, &instance.follower, instance.step_at)).collect();
        let mut hasher = DefaultHasher::new();
        (format!("{:?}", (lanes, &self.journal.closed_slots, &self.chain, &self.events)), spent).hash(&mut hasher);
        hasher.finish()
    }
}
