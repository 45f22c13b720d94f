//! The differences that an audit has found.

/// After this many, differences are only counted.
const MAX_LISTED: usize = 1000;

#[derive(Default)]
pub struct Differences {
    listed: Vec<String>,
    unlisted: u64,
}

impl Differences {
    pub fn add(&mut self, difference: String) {
        if self.listed.len() < MAX_LISTED {
            self.listed.push(difference);
        } else {
            self.unlisted += 1;
        }
    }

    pub fn into_sentences(mut self) -> Vec<String> {
        if self.unlisted > 0 {
            self.listed.push(format!("and {} more", self.unlisted));
        }
        self.listed
    }
}
