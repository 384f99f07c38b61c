//! Hides the parts of URLs that carry secrets, in the text of an error.

use std::borrow::Cow;

const MASK: &str = "***";

/// How `url::Url` prints the same parts in its `Debug` form.
const URL_FIELDS: [&str; 4] = ["username: \"", "password: Some(\"", "query: Some(\"", "fragment: Some(\""];

/// `text`, with the user part, query and fragment of each URL in it replaced by `***`.
pub fn mask_urls(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    if memchr::memchr3(b'?', b'@', b'#', text.as_bytes()).is_some() {
        let ends_url = |c: char| c.is_whitespace() || "\"<>`".contains(c);
        let mut masked = String::with_capacity(text.len());
        for piece in text.split_inclusive(ends_url) {
            let word =
                piece.trim_end_matches(ends_url).trim_end_matches([')', ']', '}', ',', '.', ':', ';', '\'', '\\']);
            mask_word(word, &mut masked);
            masked.push_str(&piece[word.len()..]);
        }
        if masked != text {
            text = masked.into();
        }
    }
    match memchr::memchr(b'{', text.as_bytes()).and_then(|_| text.find("Url { scheme")) {
        Some(at) => format!("{}{}", &text[..at], mask_fields(&text[at..])).into(),
        None => text,
    }
}

/// Drops the end of a text that was cut inside what may be a URL's user part.
pub(super) fn drop_open_user(text: &mut String, from: usize) {
    if let Some(at) = text[from..].rfind("://").map(|at| from + at + 3)
        && !text[at..].contains(|c: char| c == '/' || c == '@' || c.is_whitespace())
    {
        text.truncate(at);
    }
}

fn mask_word(mut word: &str, into: &mut String) {
    let mut is_url = false;
    // One word can list several URLs. What follows a `?` is masked whole.
    while let Some((scheme, rest)) = word.split_once("://").filter(|(scheme, _)| !scheme.contains('?')) {
        into.extend([scheme, "://"]);
        let own = &rest[..rest.find("://").unwrap_or(rest.len())];
        word = match user_length(own) {
            Some(length) => {
                into.push_str(MASK);
                &rest[length..]
            }
            None => rest,
        };
        is_url = true;
    }
    // A path with no host has a query too. A question has no `name=` after its mark.
    let is_query = |at: &usize| is_url || (word[*at..].starts_with('?') && word[*at..].contains('='));
    match word.find(if is_url { &['?', '#'][..] } else { &['?'] }).filter(is_query).filter(|at| at + 1 < word.len()) {
        Some(at) => into.extend([&word[..=at], MASK]),
        None => into.push_str(word),
    }
}

/// How much of what follows `://` is the user part.
fn user_length(rest: &str) -> Option<usize> {
    let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    let port = authority.rsplit_once(':').map(|(_, port)| port).filter(|port| !port.ends_with(']'));
    // What is no port is a password, with a character that should have been escaped.
    let is_cut = port.is_some_and(|port| port.parse::<u16>().is_err());
    if is_cut { rest.rfind('@') } else { authority.rfind('@') }
}

fn mask_fields(mut text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    while let Some(quote) = text.find('"') {
        let (before, rest) = text.split_at(quote + 1);
        let length = rest.find('"').unwrap_or(rest.len());
        let is_secret = length > 0 && URL_FIELDS.iter().any(|field| before.ends_with(field));
        let end = rest.len().min(length + 1);
        masked.extend([before, if is_secret { MASK } else { &rest[..length] }, &rest[length..end]]);
        text = &rest[end..];
    }
    masked + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let cases = [
            ("sending for url (http://h/x?api_key=SECRET)", "sending for url (http://h/x?***)"),
            ("postgres://me:SECRET@db:5432/pay: refused", "postgres://***@db:5432/pay: refused"),
            ("redis://:SEC/R?ET@cache/0", "redis://***@cache/0"),
            ("https://me:SEC@RET@h/?SECRET#SECRET", "https://***@h/?***"),
            ("url: \"https://SECRET@h/cb#token=SECRET\", x", "url: \"https://***@h/cb#***\", x"),
            ("amqp://a:SECRET@one/,amqp://a:SECRET@two/", "amqp://***@one/,amqp://***@two/"),
            ("http://h/go?to=http://a:SECRET@i/", "http://h/go?***"),
            ("GET /x?key=SECRET&a=1 failed", "GET /x?*** failed"),
            ("http://[::1]/@me?SECRET", "http://[::1]/@me?***"),
            (
                r#"Url { scheme: "http", username: "", password: Some("SECRET"), path: "/x", query: Some("SECRET") }"#,
                r#"Url { scheme: "http", username: "", password: Some("***"), path: "/x", query: Some("***") }"#,
            ),
        ];
        for (text, masked) in cases {
            assert_eq!(mask_urls(text), masked);
            assert_eq!(mask_urls(masked), masked);
        }
        for text in ["is a@b.example right? See #12.", "https://h:8443/users/@me", "what?", "é://é"] {
            assert_eq!(mask_urls(text), text);
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let random = &mut fastrand::Rng::with_seed(1);
        let parts = ["://", "?", "@", "#", "/", ":", "=", "é", "a", " ", "\"", ")", "Url { scheme", "query: Some(\""];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..10)).map(|_| random.choice(parts).unwrap()).collect();
            assert!(mask_urls(&text).len() <= text.len() * 3, "{text}");
        }
    }
}
