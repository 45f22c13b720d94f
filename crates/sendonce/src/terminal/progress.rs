//! The line on a terminal that says what a command is waiting for.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use sendonce_client::harmless;

const TICK: Duration = Duration::from_millis(120);

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bar: Option<ProgressBar>,
    last_trouble: String,
}

impl Progress {
    pub fn waiting(&self, message: &str) {
        self.draw("{spinner} {elapsed} {wide_msg}", |bar| bar.set_message(harmless(message)));
    }

    pub fn counting(&self, message: &str, done: usize, total: usize) {
        self.draw("{bar:30} {pos}/{len} {elapsed} {wide_msg}", |bar| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_message(harmless(message));
        });
    }

    /// A fault that is being waited out. It is printed once, terminal or not, so that no command hangs in silence.
    pub fn trouble(&self, message: &str) {
        let mut state = self.0.lock();
        if state.last_trouble != message {
            state.last_trouble = message.to_owned();
            let print = || drop(writeln!(io::stderr(), "{}", harmless(message)));
            state.bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
        }
    }

    pub fn clear(&self) {
        if let Some(bar) = self.0.lock().bar.take() {
            bar.finish_and_clear();
        }
    }

    fn draw(&self, template: &str, update: impl FnOnce(&ProgressBar)) {
        if !io::stderr().is_terminal() {
            return;
        }
        let mut state = self.0.lock();
        let bar = state.bar.get_or_insert_with(|| {
            let bar = ProgressBar::new_spinner();
            bar.enable_steady_tick(TICK);
            bar
        });
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        update(bar);
    }
}
