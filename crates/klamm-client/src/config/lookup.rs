//! What becomes of one name and value: applied, refused, ignored, or taken for a slip of the pen.

use super::Settings;
use super::foreign::{FIXED, is_ignored};
use super::parsed::Parsed;
use super::properties::PROPERTIES;

/// No property's name is half as long.
const MAX_NAME_BYTES: usize = 128;

/// An unknown name that begins so was meant to protect something, or meant for klamm, so it is never passed over.
const NEVER_FOREIGN: &[&str] = &["klamm.", "ssl.", "sasl.", "security.", "schema.registry.ssl."];

pub(super) enum Outcome {
    Known,
    Unknown,
}

/// `name` is in lower case. An error does not repeat the name.
pub(super) fn apply(settings: &mut Settings, name: &str, value: &str) -> Parsed<Outcome> {
    let value = value.trim();
    if let Some(property) = PROPERTIES.iter().find(|property| property.names.contains(&name)) {
        if let Some(placeholder) = placeholder(value) {
            return Err(format!("fill in the placeholder {{{{ {placeholder} }}}}"));
        }
        if ['"', '\''].iter().any(|&quote| value.strip_prefix(quote).is_some_and(|rest| rest.ends_with(quote))) {
            // Only a password may really have them.
            if !name.ends_with(".password") {
                return Err("remove the quotes around the value, which would count as part of it".into());
            }
            tracing::warn!("the quotes around {name} count as part of the password");
        }
        (property.apply)(settings, value)?;
    } else if let Some(fixed) = FIXED.iter().find(|fixed| fixed.names.contains(&name)) {
        if !value.is_empty() && !fixed.allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value)) {
            let or_set = fixed.allowed.first().map(|allowed| format!(" or set it to {allowed}")).unwrap_or_default();
            return Err(format!("refused: {}; remove the property{or_set}", fixed.why));
        }
    } else if name == "group.id" {
        tracing::warn!("group.id is ignored: a pipeline names its own group");
    } else if is_ignored(name) {
        tracing::warn!(property = name, "ignored: klamm has no such tuning");
    } else {
        return Ok(Outcome::Unknown);
    }
    Ok(Outcome::Known)
}

/// The property that an unknown name was probably meant to be.
pub(super) fn misspelling_of(name: &str) -> Option<&'static str> {
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let name = name.replace(['_', '-'], ".");
    let distances = known().map(|known| (strsim::damerau_levenshtein(&name, known), known));
    distances.filter(|(distance, known)| *distance <= (known.len() / 6).min(3)).min().map(|(_, known)| known)
}

/// Why an unknown name cannot be passed over, if it cannot.
pub(super) fn objection(name: &str) -> Option<String> {
    // Such as Spring's `spring.kafka.bootstrap-servers`, or Streams' `consumer.isolation.level`.
    let dotted = name.replace(['_', '-'], ".");
    let prefixed = || known().filter(|known| dotted.ends_with(&format!(".{known}"))).max_by_key(|known| known.len());
    match misspelling_of(name).or_else(prefixed) {
        Some(meant) => Some(format!("no such property; did you mean {meant}?")),
        None => NEVER_FOREIGN.iter().any(|prefix| name.starts_with(prefix)).then(|| NO_SUCH_PROPERTY.into()),
    }
}

pub(super) const NO_SUCH_PROPERTY: &str = "no such property; docs/configuration.md lists them all";

/// A name as messages may show it. What does not look like one may be part of a password on a line of its own.
pub(super) fn shown(name: &str) -> &str {
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let is_known = known().any(|known| known.eq_ignore_ascii_case(name));
    if is_known || is_name && name.contains(['.', '_']) && name.len() <= MAX_NAME_BYTES {
        name
    } else {
        "(name not shown)"
    }
}

fn known() -> impl Iterator<Item = &'static str> {
    let fixed = FIXED.iter().flat_map(|fixed| fixed.names);
    PROPERTIES.iter().flat_map(|property| property.names).chain(fixed).copied()
}

/// Confluent Cloud's files come with `{{ CLUSTER_API_KEY }}` where the key goes.
fn placeholder(value: &str) -> Option<&str> {
    let inside = value.split_once("{{")?.1.split_once("}}")?.0.trim();
    (inside.contains('_') && inside.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')).then_some(inside)
}
