//! Replies carry text from users and chains, which whatever shows them has to keep as text.

/// Control characters, and the invisible ones that reorder or break a line.
pub fn is_harmful(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, replacement: impl Fn(char) -> String) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut escaped, character| {
        if is_harmful(character) {
            escaped.push_str(&replacement(character))
        } else {
            escaped.push(character)
        }
        escaped
    })
}

pub fn harmless(text: &str) -> String {
    escape(text, |character| character.escape_default().to_string())
}

/// The same JSON value. A raw line break is layout; any other harmful character can only be inside a string.
pub fn harmless_json(json: &str) -> String {
    escape(json, |character| if character == '\n' { "\n".into() } else { format!("\\u{:04x}", u32::from(character)) })
}
