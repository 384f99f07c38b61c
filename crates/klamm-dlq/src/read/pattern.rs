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

const IN_WORD: u8 = 1;
const DIGIT_OR_AT: u8 = 2;
const NOT_HEX: u8 = 4;

/// What each byte is, so that one pass finds a word's end and its kind. Every letter's error comes through here.
static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'0'..=b'9' | b'@' => IN_WORD | DIGIT_OR_AT,
            b'a'..=b'f' | b'A'..=b'F' => IN_WORD,
            b'g'..=b'z' | b'G'..=b'Z' | b'_' | b'-' => IN_WORD | NOT_HEX,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// Replaces `pattern` with `error`, in which each id, number and address has become `#`.
pub(super) fn fold(error: &str, pattern: &mut String) {
    pattern.clear();
    // What stays is copied in long runs.
    let mut copied = 0;
    let mut at = 0;
    while at < error.len() && pattern.len() + at - copied < MAX_BYTES {
        let rest = &error[at..];
        let classes = rest.bytes().map(|byte| CLASSES[usize::from(byte)]);
        let is_word = CLASSES[usize::from(rest.as_bytes()[0])] != 0;
        let alike = classes.take_while(|class| (*class != 0) == is_word);
        let (length, met) = alike.fold((0, 0), |(length, met), class| (length + 1, met | class));
        let piece = &rest[..length];
        if is_word && varies(piece, met) {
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

/// `met` has the classes of all its bytes.
fn varies(word: &str, met: u8) -> bool {
    if met & DIGIT_OR_AT != 0 {
        return !TYPES.iter().any(|name| name.eq_ignore_ascii_case(word));
    }
    word.len() >= HEX_ID_LENGTH && met & NOT_HEX == 0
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
            ("DEADBEEF is no dead-beef, deadbee, deadbeeg or UTF-8", "# is no dead-beef, deadbee, deadbeeg or UTF-8"),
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
