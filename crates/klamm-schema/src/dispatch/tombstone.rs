//! Tells whose tombstone a record is, by the name of its key's schema. Its value names nothing.

/// What a key's name says of one listed type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kinship {
    Own,
    Other,
    Unknown,
}

/// Debezium names a table's key `{table}.Key`, and its value `{table}.Envelope`, or `{table}.Value` once flattened.
/// Others name the key of `Order` `OrderKey`.
pub(super) fn kinship(key: &str, listed: &str) -> Kinship {
    let (key_space, key_name) = key.rsplit_once('.').unwrap_or(("", key));
    let (space, name) = listed.rsplit_once('.').unwrap_or(("", listed));
    let is_near = space.is_empty() || space == key_space;
    match key_name.strip_suffix("Key") {
        Some("") if matches!(name, "Envelope" | "Value") => {
            if is_near {
                Kinship::Own
            } else {
                Kinship::Other
            }
        }
        Some(stem) if is_near && [stem, &format!("{stem}Value")].contains(&name) => Kinship::Own,
        _ => Kinship::Unknown,
    }
}
