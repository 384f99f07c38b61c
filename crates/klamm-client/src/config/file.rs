//! Reads a properties file, whether it was written for Java or for librdkafka.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::parsed::Parsed;

/// The largest CA bundles in use take a quarter of this.
const MAX_FILE_BYTES: u64 = 2 << 20;

/// Only librdkafka has these, and in its files a backslash is no escape: it belongs to the password or the path.
const VERBATIM: &[&str] = &[
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "sasl.oauthbearer.client.secret",
    "https.ca.location",
];

/// A file's text. Bytes that are not text become U+FFFD.
pub(super) fn read_text(path: &Path) -> Parsed<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path)?).0.into_owned())
}

pub(super) fn read_bytes(path: &Path) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {}: {error}", path.display()))? as u64 > MAX_FILE_BYTES {
        return Err(format!("{} is over {} MiB; is it the right file?", path.display(), MAX_FILE_BYTES >> 20));
    }
    Ok(bytes)
}

pub(super) struct Entry {
    pub(super) line: usize,
    pub(super) name: String,
    pub(super) value: String,
}

/// The entries, in order. An error begins with its line.
pub(super) fn entries(text: &str) -> Parsed<Vec<Entry>> {
    let escaped: String = text.split_inclusive(['\n', '\r']).map(escape).collect();
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(escaped.as_bytes(), encoding_rs::UTF_8) {
        // The parser's own message may quote a password.
        let malformed =
            |line: Option<usize>| format!("line {}: a backslash in a value must be doubled", line.unwrap_or(0));
        let line = line.map_err(|error| malformed(error.line_number()))?;
        let number = line.line_number();
        if let LineContent::KVPair(name, value) = line.consume_content() {
            if [&name, &value].iter().any(|text| text.contains(['\u{fffd}', '\0'])) {
                return Err(format!("line {number}: this is not UTF-8 text; save the file as UTF-8"));
            }
            entries.push(Entry { line: number, name, value });
        }
    }
    Ok(entries)
}

/// Rewrites one line so that Java's rules read it as it was meant.
fn escape(line: &str) -> String {
    let content = line.trim_end_matches(['\n', '\r']);
    let name = content.split('=').next().unwrap_or_default().trim();
    let is_verbatim = name.starts_with(['#', '!']) || VERBATIM.iter().any(|known| known.eq_ignore_ascii_case(name));
    // Unseen spaces after a continuation's backslash would end the value there.
    let kept = if is_verbatim { content.replace('\\', "\\\\") } else { content.trim_end().into() };
    kept + &line[content.len()..]
}
