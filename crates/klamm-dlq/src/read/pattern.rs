//! Folds the ids and numbers out of an error, so that errors of one kind read the same.

/// Errors that agree this far are of one kind.
const MAX_BYTES: usize = 300;

/// Words with digits that name a type, not a record.
const TYPES: [&str; 16] = [
    "i8", "i16", "i32", "i64", "i128", "u8", "u16", "u32", "u64", "u128", "f32", "f64", "int32", "int64", "utf8",
    "utf-8",
];

/// From this length, a word of hex letters alone is taken for an id.
const HEX_ID_LENGTH: usize = 8;

/// Replaces `pattern` with `error`, in which each id, number and address has become `#`.
pub(super) fn fold(error: &str, pattern: &mut String) {
    pattern.clear();
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'@');
    // What stays is copied in long runs.
    let mut copied = 0;
    let mut at = 0;
    while at < error.len() && pattern.len() + at - copied < MAX_BYTES {
        let rest = &error[at..];
        let is_word = in_word(rest.as_bytes()[0]);
        let piece = &rest[..rest.bytes().position(|byte| in_word(byte) != is_word).unwrap_or(rest.len())];
        if is_word && varies(piece) {
            pattern.push_str(&error[copied..at]);
            copied = at + piece.len();
            // One mark stands for all of 1.5, 10.0.0.1:9092 or 12:30:05.
            if let [.., b'#', b'.' | b':' | b','] = pattern.as_bytes() {
                pattern.pop();
            } else {
                pattern.push('#');
            }
        } else if piece.len() > MAX_BYTES {
            at += piece.floor_char_boundary(MAX_BYTES);
            break;
        }
        at += piece.len();
    }
    pattern.push_str(&error[copied..at]);
}

fn varies(word: &str) -> bool {
    if word.bytes().any(|byte| byte.is_ascii_digit() || byte == b'@') {
        return !TYPES.iter().any(|name| name.eq_ignore_ascii_case(word));
    }
    word.len() >= HEX_ID_LENGTH && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_numbers_fold_and_the_rest_stays() {
        let cases = [
            ("no account acct_81 for p-9", "no account # for #"),
            ("order 3f2b8c1e-0a4d-4c55-9d0e-aabbccddeeff: -12.50 is négatif", "order #: # is négatif"),
            ("10.0.0.1:9092 at 2026-01-01T10:00:05.1Z", "# at #"),
            ("items[12].cents: expected i64, deadbeefcafe", "items[#].cents: expected i64, #"),
            ("no mailbox ann@example.org", "no mailbox #.org"),
            ("", ""),
        ];
        let mut pattern = String::new();
        for (error, expected) in cases {
            fold(error, &mut pattern);
            assert_eq!(pattern, expected);
        }
        fold(&"aé".repeat(10_000), &mut pattern);
        assert!(pattern.len() <= 2 * MAX_BYTES);
        fold(&format!("7 {}", "é".repeat(10_000)), &mut pattern);
        assert_eq!(pattern, format!("# {}", "é".repeat(149)));
    }
}
