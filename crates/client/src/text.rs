//! Replies carry text from users and chains, which whatever shows them has to keep as text.

/// Control characters, and the invisible ones that reorder or break a line.
pub fn is_harmful(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
