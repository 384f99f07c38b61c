//! Reads `sasl.jaas.config`: `Module required name="value" ...;`. No error quotes it, since it holds a password.

use super::parsed::Parsed;
use super::security::{Login, Mechanism};
use super::value::extension;

const SHAPE: &str = "expected `LoginModule required username=\"...\" password=\"...\";`, \
                     with a backslash at the end of each line but the last";

pub(super) fn parse(text: &str) -> Parsed<Option<Login>> {
    if text.is_empty() {
        return Ok(None);
    }
    let mut rest = text;
    let (module, flag) = (word(&mut rest)?, word(&mut rest)?);
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.to_ascii_lowercase().as_str()) {
        return Err(SHAPE.into());
    }
    let mechanism = match module.rsplit('.').next() {
        Some("PlainLoginModule") => Some(Mechanism::Plain),
        Some("ScramLoginModule") => None,
        Some("OAuthBearerLoginModule") => Some(Mechanism::OAuthBearer),
        Some("IAMLoginModule") => Some(Mechanism::AwsMskIam),
        _ => {
            return Err(
                "klamm knows PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule and IAMLoginModule".into()
            );
        }
    };
    let mut login = Login { mechanism, ..Login::default() };
    while !matches!(rest.trim(), "" | ";") {
        let name = word(&mut rest)?;
        rest = rest.trim_start().strip_prefix('=').ok_or(SHAPE)?;
        let value = word(&mut rest)?;
        match (name.as_str(), name.strip_prefix("extension_")) {
            ("username", _) => login.username = Some(value),
            ("password", _) => login.password = Some(value.as_str().into()),
            ("tokenauth", _) if value.eq_ignore_ascii_case("true") => {
                return Err("klamm has no delegation tokens; use a SCRAM user".into());
            }
            (_, Some(name)) => login.extensions.push(extension(name, &value)?),
            _ => drop(login.options.insert(name.clone(), value.as_str().into())),
        }
    }
    Ok(Some(login))
}

/// Takes a bare word, or one in single or double quotes with Java's backslash escapes.
fn word(rest: &mut &str) -> Parsed<String> {
    let text = rest.trim_start();
    let Some(quote) = text.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let (word, after) =
            text.split_at(text.find(|c: char| c.is_whitespace() || "=;".contains(c)).unwrap_or(text.len()));
        *rest = after;
        return if word.is_empty() || word.starts_with(['“', '‘']) { Err(SHAPE.into()) } else { Ok(word.into()) };
    };
    let (mut chars, mut word) = (text[1..].chars(), String::new());
    loop {
        match chars.next().ok_or("a quote is not closed")? {
            '\\' => word.extend(chars.next().map(|escaped| match escaped {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            })),
            c if c == quote => break,
            c => word.push(c),
        }
    }
    *rest = chars.as_str();
    Ok(word)
}
